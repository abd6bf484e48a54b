function [count, nonzero_product] = count_elements(tpk)
%COUNT_ELEMENTS For each record, the product of its dimensions, and that of those above zero.
    count = ones(tpk.tensor_count, 1);
    nonzero_product = count;
    for axis = 1:max([0; tpk.rank])
        has_axis = tpk.rank >= axis;
        dims = tpk.dims(tpk.dims_before(has_axis) + axis);
        count(has_axis) = count(has_axis) .* dims;
        nonzero_product(has_axis) = nonzero_product(has_axis) .* max(dims, 1);
    end
end
