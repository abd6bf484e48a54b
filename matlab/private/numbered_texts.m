function texts = numbered_texts(pattern, numbers)
%NUMBERED_TEXTS A cell column with SPRINTF(PATTERN, NUMBER) for each of one or more NUMBERS.
    text = sprintf([pattern '\n'], numbers);
    is_end = text == 10;
    texts = mat2cell(text(~is_end), 1, diff([0, find(is_end)]) - 1)';
end
