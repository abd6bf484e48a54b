function stored_axes = stored_axes_of(tpk, record)
%STORED_AXES_OF A tensor's axes, from the fastest in the file to the slowest.
%   STORED_AXES = STORED_AXES_OF(TPK, RECORD) is [1 2 3] for a column-major tensor of rank 3, and
%   [3 2 1] for a row-major one. MAKE_ENTRIES has a third order.
    rank = tpk.rank(record);
    switch tpk.memory_order(record)
        case 0
            stored_axes = rank:-1:1;
        case 1
            stored_axes = 1:rank;
        case 2
            stored_axes = [rank, 1:rank - 1];
    end
end
