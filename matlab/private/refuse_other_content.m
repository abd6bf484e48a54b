function refuse_other_content(start, file)
%REFUSE_OTHER_CONTENT Throw if a file is no .tpk, and say what it is (SPEC.md rules 1 to 6).
%   REFUSE_OTHER_CONTENT(START, FILE) takes the file's first 64 bytes, or all if it has fewer.
    start = double(start(:)');
    magic = double(magic_bytes()');
    if begins_with(start, magic)
        return
    end
    if isempty(start)
        raise_error('empty_file', file, 'the file is empty', 'Copy or write the file again.');
    end
    if is_changed_by_text_mode(start)
        raise_error('text_mode', file, 'the file was changed by a transfer in text mode', ...
                    'Copy the file again in binary mode.');
    end
    if begins_with(start, 'version https://git-lfs')
        raise_error('lfs_pointer', file, 'this is a Git LFS pointer, not the file itself', ...
                    'Run ''git lfs pull''.');
    end
    if is_web_page(start)
        raise_error('html_page', file, 'this is a web page, not a .tpk file', ...
                    'Download the file again from a direct link.');
    end
    if ~any(start)
        raise_error('zero_filled', file, ...
                    'the file starts with zeros, as after a crash or an unfinished copy', ...
                    'Copy the file again.');
    end

    compared = min(numel(start), numel(magic));
    differences = sum(start(1:compared) ~= magic(1:compared));
    if compared == numel(magic)
        allowed = 1;  % One wrong byte of eight is a damaged header, which a later rule reports.
    else
        allowed = 0;
    end
    if differences > allowed
        raise_error('wrong_format', file, 'this is not a .tpk file', ...
                    'If it holds tensors in another format, convert it with ''tensorpack pack''.');
    end
end

function answer = is_changed_by_text_mode(start)
% True if START is what a transfer in text mode makes of the magic.
    letters = double('TPK');
    changed_magics = {
        [137, letters, 10]              % CR LF became LF
        [137, letters, 13, 13]          % LF became CR, or CR LF
        [137, letters, 13, 10, 26, 13]  % the lone LF became CR LF
        [9, letters]                    % the high bit was cleared
        [63, letters]                   % the first byte became a question mark
        [194, 137, letters]             % Latin-1 became UTF-8
        [239, 191, 189, letters]        % the first byte became the replacement character
    };
    answer = any(cellfun(@(changed) begins_with(start, changed), changed_magics));
end

function answer = is_web_page(start)
% True if START is the start of HTML, after any byte order mark and white space.
    byte_order_mark = [239, 187, 191];
    if begins_with(start, byte_order_mark)
        start = start(numel(byte_order_mark) + 1:end);
    end
    is_space = start == 32 | (start >= 9 & start <= 13);
    is_leading_space = cumsum(~is_space) == 0;
    page = lower_ascii(start(~is_leading_space));
    answer = begins_with(page, '<!doctype html') || begins_with(page, '<html');
end
