function [arrays, records, scope] = read_request(tpk, request)
%READ_REQUEST Read what a call of tpk_read asks for.
%   [ARRAYS, RECORDS, SCOPE] = READ_REQUEST(TPK, REQUEST) takes an open file and the REQUEST from
%   READ_OPTIONS. ARRAYS is a cell column, and RECORDS has the record of each array. SCOPE is that
%   of the request, or 'glob' if a name turned out to be one.
    is_whole_file = strcmp(request.scope, 'file');
    verify_everything = is_whole_file && request.Verify && strcmp(tpk.format, 'tpk');
    if is_whole_file
        refuse_duplicates(tpk.names, tpk.file);
        records = without_unreadable(tpk, (1:tpk.tensor_count)');
    else
        [records, has_globs] = select_tensors(tpk, request.names);
        if has_globs && request.is_slice
            refuse_argument('tpk_read', '''Start'' and ''Count'' need a name, and not a glob');
        elseif has_globs
            request.scope = 'glob';
            records = without_unreadable(tpk, records);
        end
    end
    scope = request.scope;
    if verify_everything
        scan_attrs(tpk, 0:tpk.tensor_count);
    end
    refuse_unknown_types(tpk, records);
    if request.is_slice
        arrays = {read_slice(tpk, records, request)};
    elseif strcmp(request.Layout, 'dlt')
        [arrays, records] = read_for_layers(tpk, records, request);
    else
        layouts = choose_layouts(tpk, records, request);
        arrays = read_tensors(tpk, records, layouts, request.Verify);
    end
    if verify_everything
        check_padding(tpk);
    end
end
