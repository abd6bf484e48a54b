function value = decode_json(text, file, what)
%DECODE_JSON Call JSONDECODE, and word its error. WHAT names the part of FILE that TEXT is from.
    try
        value = jsondecode(text);
    catch failure
        if is_out_of_memory(failure)
            rethrow(failure);
        end
        refuse_source(true, file, [what ' is not valid JSON']);
    end
end
