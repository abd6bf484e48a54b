function info = tpk_info(file, name)
%TPK_INFO List the tensors and attributes of a file, without reading any values.
%   FILE is in a format that TPK_READ takes. A compressed .npz has to be unzipped to be listed.
%
%   TPK_INFO(FILE) prints a table of the tensors, and the file's metadata.
%
%   TPK_INFO(FILE, NAME) prints one tensor and its attributes.
%
%   INFO = TPK_INFO(FILE) returns INFO.metadata, the file's attributes, and INFO.tensors,
%   a struct array in the file's order:
%     name       The tensor's name.
%     dtype      The stored type, such as 'float16'.
%     shape      A row with one number for each axis. It is empty for a scalar.
%     attrs      The tensor's attributes.
%     nbytes     The number of stored bytes.
%     offset     Where the stored bytes begin in the file, or in their shard. It is 0 for a
%                compressed array of an .npz.
%     byteorder  'little' or 'big'.
%     order      'C' (row-major) or 'F' (column-major).
%     tied_to    The earlier tensor whose bytes this one shares, or ''.
%     encoding   0 for a raw tensor, and 1 for a compressed tensor.
%
%   TENSOR = TPK_INFO(FILE, NAME) returns those fields for one tensor.
%
%   Attributes are a containers.Map. Integers are int64, and lists are cells.
%
%   Example:
%     file = [tempname '.tpk'];
%     tpk_write(file, struct('w', eye(3)), 'Metadata', struct('epoch', int64(7)));
%     info = tpk_info(file);
%     epoch = info.metadata('epoch');
%     delete(file);
%
%   See also TPK_READ, TPK_WRITE.
    if nargin < 1
        refuse_argument('tpk_info', 'give a file name');
    end
    file = file_argument(file, 'tpk_info');
    has_name = nargin > 1;
    if has_name
        name = to_chars(name);
        if ~is_text(name)
            refuse_argument('tpk_info', 'give one tensor name, as text');
        end
    end
    try
        if has_name
            [tpk, closer] = open_tensors(file, {name});  %#ok<ASGLU>
            record = find_tensors(tpk, {name});
            if nargout == 0
                print_tensor_info(tpk, record);
            else
                info = tensors_with_attrs(tpk, record);
            end
        else
            [tpk, closer] = open_tensors(file);  %#ok<ASGLU>
            refuse_duplicates(tpk.names, file);
            if nargout == 0
                print_file_info(tpk);
            else
                info = file_info(tpk);
            end
        end
    catch failure
        rethrow_as_limit(failure, file);
    end
end

function info = file_info(tpk)
% The result of INFO = TPK_INFO(FILE).
    metadata = read_attr_maps(tpk, 0);
    tensors = tensors_with_attrs(tpk, (1:tpk.tensor_count)');
    info = struct('metadata', metadata, 'tensors', {tensors});
end

function tensors = tensors_with_attrs(tpk, records)
% The struct column from DESCRIBE_TENSORS, with the field attrs filled in.
    tensors = describe_tensors(tpk, records);
    maps = read_attr_maps(tpk, records);
    for n = 1:numel(records)
        tensors(n).attrs = maps{n};
    end
end

function maps = read_attr_maps(tpk, runs)
% As READ_ATTRS, but with a containers.Map for each run.
    to_map = @(attrs) make_map(attrs(:, 1), attrs(:, 2));
    maps = cellfun(to_map, read_attrs(tpk, runs), 'UniformOutput', false);
end

function print_file_info(tpk)
% Print the totals, in which tied tensors count once, and then the table and the metadata.
    metadata = read_attrs(tpk, 0);
    records = (1:tpk.tensor_count)';
    is_owner = tpk.owner == records;
    fprintf('%s: %s, %s, %s\n', tpk.file, counted(sum(is_owner), 'tensor'), ...
            counted(sum(tpk.count(is_owner)), 'element'), counted(tpk.file_size, 'byte'));
    print_table(describe_tensors(tpk, records));
    if ~isempty(metadata{1})
        print_attrs('metadata', metadata{1});
    end
    advice = tree_advice(tpk);
    if ~isempty(advice)
        fprintf('%s\n', advice);
    end
end

function print_tensor_info(tpk, record)
% Print one tensor's line of the table, and its attributes.
    attrs = read_attrs(tpk, record);
    print_table(describe_tensors(tpk, record));
    if isempty(attrs{1})
        fprintf('no attributes\n');
    else
        print_attrs('attributes', attrs{1});
    end
end
