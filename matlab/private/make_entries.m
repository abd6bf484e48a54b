function entries = make_entries(names)
%MAKE_ENTRIES Begin to describe the arrays of a file that is no .tpk.
%   ENTRIES = MAKE_ENTRIES(NAMES) is a struct column with an element for each of the cell NAMES:
%     name, offset, length, dtype, byte_order, memory_order
%                As in OPEN_TPK. The memory order 2 is column-major but for the last axis, which
%                is the fastest.
%     shape      A row.
%     part       Which of the listing's parts holds the array, or 0 for the file itself.
%     text_unit  For NumPy's padded text, the bytes of one character: 1 or 4. Otherwise 0.
%     member     For an array of an .npz, [START, LENGTH, CRC]: the range that its CRC-32 covers.
%     type_name  What to call a type that has no code.
%     refusal    {CODE, FAULT, ADVICE} as REFUSE_TENSOR takes them, if the array cannot be read.
%     caveat     A clause that starts with a verb, if the array comes as another type than it has.
    entries = struct('name', names(:), 'offset', 0, 'length', 0, 'dtype', 0, 'byte_order', 0, ...
                     'memory_order', 0, 'shape', zeros(1, 0), 'part', 0, 'text_unit', 0, ...
                     'member', [], 'type_name', 'unknown', 'refusal', {{}}, 'caveat', '');
end
