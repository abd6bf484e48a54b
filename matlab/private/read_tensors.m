function arrays = read_tensors(tpk, records, layouts, verify)
%READ_TENSORS Read whole tensors.
%   ARRAYS = READ_TENSORS(TPK, RECORDS, LAYOUTS, VERIFY) takes a column of records, and a cell with
%   a layout for each (see MAKE_LAYOUT). ARRAYS is a cell column.
%
%   A large read is verified as one chain (see EXTEND_CHAIN), which is faster, but cannot say where
%   damage is. If the chain fails, a second pass goes block by block and names the first fault.
    least_bytes_to_chain = 2^21;
    tpk.frame_tables = cell(0, 1);
    if any(tpk.encoding(records) ~= 0)
        tpk.frame_tables(records) = read_frame_tables(tpk, records);
    end
    if ~prepare_records(tpk, records, verify)
        arrays = read_pass(tpk, records, layouts, 'none');
        return
    end
    whole_blocks = sum(floor(tpk.length(records) / tpk.block_size));
    if whole_blocks * tpk.block_size >= least_bytes_to_chain
        try
            [arrays, chain] = read_pass(tpk, records, layouts, 'chain');
            if chain_holds(chain)
                return
            end
        catch failure
            % A bad value may be damage that the chain has yet to show. The second pass tells.
            if ~strncmp(failure.identifier, 'tensorpack:', numel('tensorpack:'))
                rethrow(failure);
            end
        end
        arrays = {};  %#ok<NASGU> This frees the memory of the first pass.
    end
    arrays = read_pass(tpk, records, layouts, 'blocks');
end

function [arrays, chain] = read_pass(tpk, records, layouts, check)
% Read all of RECORDS. CHECK is 'none', 'blocks' or 'chain'.
%
% Tensors are read in batches, because checking many small ones together is much faster.
% UNCHECKED has a row for each tensor with blocks still to check: see QUEUE_CHECKS.
    arrays = cell(numel(records), 1);
    chain = [];
    if isempty(records)
        return
    end
    types = dtype_table();
    [distinct, places] = group_ties(tpk, records);
    [batch_first, batch_last] = split_into_batches(tpk.length(distinct));
    is_plain = are_plain(tpk, distinct, places, layouts, types);
    unchecked = cell(0, 3);
    for batch = 1:numel(batch_first)
        members = batch_first(batch):batch_last(batch);
        stored = read_stored(tpk, distinct(members), types);
        if ~strcmp(check, 'none')
            [unchecked, chain] = queue_checks(unchecked, chain, stored, distinct(members), ...
                                              tpk, check);
            % A chain's verdict comes last anyway, so the blocks that it leaves over can wait
            % until there are enough of them to check efficiently.
            can_wait = strcmp(check, 'chain') && batch < numel(batch_first) && ...
                       sum(cellfun('prodofsize', unchecked(:, 1))) < 2^18;
            if ~can_wait
                check_queued_blocks(tpk, unchecked);
                unchecked = cell(0, 3);
            end
        end

        is_compressed = tpk.encoding(distinct(members)) ~= 0;
        if any(is_compressed)
            stored(is_compressed) = decompress(tpk, distinct(members(is_compressed)), ...
                                               stored(is_compressed));
        end
        in_bulk = is_plain(members);
        if any(in_bulk)
            plain = members(in_bulk);
            own_places = [places{plain}];
            own_types = types(tpk.dtype(distinct(plain)));
            arrays(own_places) = arrange_plain(stored(in_bulk), own_types, [layouts{own_places}]);
        end
        for n = reshape(find(~in_bulk), 1, [])
            record = distinct(members(n));
            type = types(tpk.dtype(record));
            components = decode_elements(stored{n}, type, tpk.count(record), tpk, record);
            stored{n} = [];  % No more than two copies of a tensor are then alive at once.
            tied_places = places{members(n)};
            first = tied_places(1);
            arrays{first} = arrange(components, layouts{first}, tpk, record);
            for place = tied_places(2:end)
                if isequal(layouts{place}, layouts{first})
                    arrays{place} = arrays{first};
                else
                    arrays{place} = arrange(components, layouts{place}, tpk, records(place));
                end
            end
            components = {};  %#ok<NASGU> This frees the memory before the next read.
        end
    end
end

function [distinct, places] = group_ties(tpk, records)
% DISTINCT has one record for each set of tied RECORDS, in the order of their stored bytes.
% PLACES{N} is a row that says where in RECORDS the members of set N are.
    [~, order] = sort(tpk.owner(records));
    [~, by_offset] = sort(tpk.offset(records(order)));  % Only a .tpk must have them in order.
    order = order(by_offset);
    [first, last] = group_bounds(diff(tpk.owner(records(order))) ~= 0);
    distinct = records(order(first));
    places = mat2cell(order', 1, (last - first + 1)');
end

function [first, last] = split_into_batches(lengths)
% A batch is the tensors that start within the same 2 MiB, so it has at most one large tensor.
    batch_numbers = floor(totals_before(lengths) / 2^21);
    [first, last] = group_bounds(diff(batch_numbers) ~= 0);
end

function stored = read_stored(tpk, records, types)
% A cell column with the stored bytes of each record. Large raw ones are in their word's class.
    stored = cell(numel(records), 1);
    is_small = is_small_tensor(tpk, records);
    if any(is_small)
        small = records(is_small);
        stored(is_small) = read_pieces(tpk, tpk.offset(small), tpk.length(small));
    end
    for n = reshape(find(~is_small), 1, [])
        record = records(n);
        if tpk.encoding(record) == 0
            type = types(tpk.dtype(record));
            stored{n} = read_bytes(tpk, tpk.offset(record), tpk.length(record), type);
        else
            stored{n} = read_bytes(tpk, tpk.offset(record), tpk.length(record));
        end
    end
end

function answer = is_small_tensor(tpk, records)
% True where the interpreter's calls for a raw tensor would take longer than its bytes do.
    answer = tpk.length(records) > 0 & tpk.length(records) <= 2^16 & tpk.encoding(records) == 0;
end

function is_plain = are_plain(tpk, records, places, layouts, types)
% True for each of the distinct RECORDS that ARRANGE_PLAIN can take: it is small, it has one name
% here, and it needs neither decoding nor another class. PLACES is as in GROUP_TIES.
    is_native = strcmp({types.kind}, 'native').';
    is_plain = is_small_tensor(tpk, records) & is_native(tpk.dtype(records)) & ...
               tpk.byte_order(records) == 0 & cellfun('prodofsize', places(:)) == 1;
    if any(is_plain)
        own_layouts = [layouts{[places{is_plain}]}];
        is_plain(is_plain) = cellfun('isempty', {own_layouts.class});
    end
end

function arrays = arrange_plain(stored, types, layouts)
% What DECODE_ELEMENTS and ARRANGE do, for many tensors at once. The last two are struct arrays.
    each = @(action, firsts, seconds) cellfun(action, firsts, seconds, 'UniformOutput', false);
    arrays = each(@typecast, stored(:).', {types.word});
    arrays = each(@reshape, arrays, {layouts.stored_size});
    permutations = {layouts.permutation};
    moves = ~cellfun('isempty', permutations);
    arrays(moves) = each(@permute, arrays(moves), permutations(moves));
    arrays = each(@reshape, arrays, {layouts.size});
end

function decoded = decompress(tpk, records, stored)
% What READ_STORED would give for compressed RECORDS if they were raw. They are decoded together.
    tables = [tpk.frame_tables{records}];
    frames = vertcat(tables.frames);
    contents = decode_frames(tpk, frames, vertcat(stored{:}));
    [first, last] = group_bounds(diff(frames(:, 1)) ~= 0);
    decoded = cell(numel(records), 1);
    for n = 1:numel(records)
        decoded{n} = vertcat(contents{first(n):last(n)});
    end
end

function [unchecked, chain] = queue_checks(unchecked, chain, stored, records, tpk, check)
% Add a row to UNCHECKED for each record: its content that is still to be checked, the record,
% and the block at which that content starts, from 0. With a chain, whole blocks go there instead.
    chained_blocks = zeros(numel(records), 1);
    if strcmp(check, 'chain')
        chained_blocks = floor(tpk.length(records) / tpk.block_size);
        for n = reshape(find(chained_blocks > 0), 1, [])
            [chain, stored{n}] = extend_chain(chain, stored{n}, tpk, records(n));
        end
    end
    unchecked = [unchecked; stored, num2cell(records), num2cell(chained_blocks)];
end

function check_queued_blocks(tpk, unchecked)
% Check the blocks of every row of UNCHECKED against their own checksums.
    records = vertcat(unchecked{:, 2});
    first_blocks = vertcat(unchecked{:, 3});
    block_counts = ceil(tpk.length(records) / tpk.block_size) - first_blocks;
    [blocks, row_of_block] = range_index(first_blocks, block_counts);
    check_blocks(tpk, unchecked(:, 1), records(row_of_block), blocks);
end
