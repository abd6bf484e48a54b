function positions = escaped_positions(text)
%ESCAPED_POSITIONS Where a char row of JSON has a character that a backslash escapes.
    backslashes = find(text(1:end - 1) == '\');
    % In a run of backslashes the first escapes the second, the third the fourth, and so on.
    starts_run = diff([-1, backslashes]) > 1;
    run_starts = cummax(backslashes .* starts_run);
    positions = backslashes(mod(backslashes - run_starts, 2) == 0) + 1;
end
