function tpk = as_tpk(input, listing, format)
%AS_TPK Describe a file of another format as OPEN_TPK would describe it once it was packed.
%   TPK = AS_TPK(INPUT, LISTING, FORMAT) takes a file from OPEN_INPUT, and a LISTING from
%   MAKE_LISTING. There are no checksums of blocks, no ties and no attributes of tensors.
    tpk = input;
    tpk.format = format;
    entries = listing.entries;
    count = numel(entries);
    column = @(field) reshape([entries.(field)], count, 1);

    tpk.entries = entries;
    tpk.tensor_count = count;
    tpk.names = distinct_names(reshape({entries.name}, count, 1), '_', 'tensor', tpk.file);
    terminated = [tpk.names'; repmat({char(0)}, 1, count)];
    tpk.name_table = encode_utf8(['', terminated{:}]);
    tpk.length = column('length');
    tpk.dtype = column('dtype');
    tpk.byte_order = column('byte_order');
    tpk.memory_order = column('memory_order');
    tpk.encoding = zeros(count, 1);
    tpk.owner = (1:count)';
    tpk.block_size = 2^16;

    shapes = reshape({entries.shape}, count, 1);
    tpk.rank = cellfun('prodofsize', shapes);
    refuse_invalid(tpk.rank > 32, 'limit', tpk.file, 'has over 32 dimensions', tpk.names);
    tpk.dims = reshape([shapes{:}], [], 1);
    tpk.dims_before = totals_before(tpk.rank);
    [tpk.count, nonzero_product] = count_elements(tpk);
    refuse_invalid(nonzero_product >= 2^53, 'limit', tpk.file, ...
                   'has a shape that reaches 2^53', tpk.names);

    [tpk.parts, tpk.file_size] = lay_out_parts(listing.parts, entries, input.disk_size);
    if strcmp(format, 'npz')  % Its further part is no file of the user's.
        tpk.file_size = input.disk_size;
    end
    bases = 0;
    if ~isempty(tpk.parts)
        bases = tpk.parts.bases;
    end
    tpk.base = reshape(bases(column('part') + 1), count, 1);
    tpk.offset = tpk.base + column('offset');

    tpk.attr_table = encode_metadata(listing.metadata, tpk.file);
    tpk.attr_edges = [0; numel(tpk.attr_table) * ones(count + 1, 1)];
end

function [parts, total_size] = lay_out_parts(paths, entries, own_size)
% Give each further file a range of offsets after the file's own, for READ_BYTES.
    parts = [];
    total_size = own_size;
    if isempty(paths)
        return
    end
    gap = 2^22;  % READ_PIECES never reads across so much, and so never across two files.
    ends = [own_size, [entries.offset] + [entries.length]];
    sizes = accumarray([0, entries.part]' + 1, ends', [numel(paths) + 1, 1], @max);
    parts = struct('paths', {paths}, 'bases', totals_before(sizes + gap));
    total_size = sum(sizes);
end

function table = encode_metadata(metadata, file)
% The metadata as the run of attributes that a .tpk would have.
    table = zeros(0, 1, 'uint8');
    if isempty(metadata)
        return
    end
    keys = regexprep(metadata(:, 1), '^tpk\.', '_tpk.');
    keys = distinct_names(keys, 'value', 'metadata key', file, metadata(:, 1));
    order = utf8_sort_order(keys);
    encoded = encode_attrs([keys(order), metadata(order, 2)], file);
    table = vertcat(encoded{:, 2});
end

function names = distinct_names(names, for_empty, what, file, given)
% The NAMES as 'tensorpack pack' would change them, with a warning if any differs from GIVEN.
    if nargin < 5
        given = names;
    end
    names(cellfun('isempty', names)) = {for_empty};
    if any([names{:}] == 0)
        names = strrep(names, char(0), '\x00');
    end
    if ~isempty(repeated_texts(names))
        names = numbered_apart(names);
    end
    changed = find(~strcmp(names, given));
    if ~isempty(changed)
        warning('tensorpack:renamed', '%s: renamed %s. The first was %s, and is %s.', file, ...
                counted(numel(changed), what), quoted(given{changed(1)}), ...
                quoted(names{changed(1)}));
    end
end

function names = numbered_apart(names)
% A name that is taken by then gets the first free ending of _2, _3 and so on.
    last_numbers = containers.Map();
    for n = 1:numel(names)
        wanted = names{n};
        while isKey(last_numbers, names{n})
            last_numbers(wanted) = last_numbers(wanted) + 1;
            names{n} = sprintf('%s_%d', wanted, last_numbers(wanted));
        end
        last_numbers(names{n}) = 1;
    end
end
