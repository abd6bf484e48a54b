function texts = text_list(given, caller, complaint)
%TEXT_LIST An argument that is one text, or a cell or string array of texts, as a cell column.
%   TEXTS = TEXT_LIST(GIVEN, CALLER, COMPLAINT) refuses anything else, as REFUSE_ARGUMENT does.
    given = to_chars(given);
    if iscell(given)
        texts = cellfun(@to_chars, given(:), 'UniformOutput', false);
    else
        texts = {given};
    end
    if ~all(cellfun(@is_text, texts))
        refuse_argument(caller, complaint);
    end
end
