function [template, closer] = read_template(file)
%READ_TEMPLATE Open the file that 'Like' names.
%   [TEMPLATE, CLOSER] = READ_TEMPLATE(FILE) gives what OPEN_TPK gives. CLOSER must be gone before
%   the file can be replaced. TEMPLATE has more fields:
%     encoded_attrs  A cell with the attributes of run R at R + 1, as ENCODE_ATTRS gives them.
%                    They are not decoded, so those of unknown types are kept too.
%     frame_attrs    The same for the frame table of a compressed tensor, which those leave out.
%     original       For each record, the record that its alias_of names, or 0.
    [template, closer] = open_tpk(file);
    refuse_duplicates(template.names, file);
    runs = 0:template.tensor_count;
    entries = scan_attrs(template, runs);
    head_size = 8;
    bytes = template.attr_table;
    encoded = cell(numel(entries.place), 2);
    for n = 1:numel(entries.place)
        key_start = entries.key_start(n);
        value_start = entries.value_start(n);
        encoded{n, 1} = decode_utf8(bytes(key_start + 1:value_start));
        encoded{n, 2} = bytes(key_start - head_size + 1:value_start + entries.value_size(n));
    end
    is_kept = ~strcmp(encoded(:, 1), frame_table_key());  % Only a copy stays compressed.
    template.encoded_attrs = split_by_run(encoded(is_kept, :), entries.place(is_kept), numel(runs));
    template.frame_attrs = split_by_run(encoded(~is_kept, :), entries.place(~is_kept), numel(runs));

    template.original = zeros(template.tensor_count, 1);
    kinds = attr_kinds();
    is_alias_of = strcmp(encoded(:, 1), 'alias_of') & entries.kind == kinds.text;
    aliases = find(is_alias_of & entries.run > 0);
    if ~isempty(aliases)
        text_of = @(n) decode_utf8(bytes(entries.value_start(n) + (1:entries.value_size(n))));
        original_names = arrayfun(text_of, aliases, 'UniformOutput', false);
        [~, originals] = ismember(original_names, template.names);
        template.original(entries.run(aliases)) = originals;
    end
end
