function texts = joined_texts(firsts, seconds)
%JOINED_TEXTS Put text in front of each char row in the cell SECONDS.
%   TEXTS = JOINED_TEXTS(FIRSTS, SECONDS) takes one char row for all, or a cell with one for each.
    if ischar(firsts)
        firsts = repmat({firsts}, size(seconds));
    end
    texts = cellfun(@horzcat, firsts, seconds, 'UniformOutput', false);
end
