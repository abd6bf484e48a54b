function write_and_replace(file, plan)
%WRITE_AND_REPLACE Write a temporary file beside FILE, and then move it to FILE.
%   WRITE_AND_REPLACE(FILE, PLAN) takes a PLAN from FINISH_PLAN, and warns if it rounds. An error or
%   Ctrl-C during the write removes the temporary file, and leaves any old file as it was.
    calls = file_system();
    target = calls.resolve(anchored_path(file));
    refuse_protected_target(target, file, calls);
    [~, random_name] = fileparts(tempname());
    temporary = [fileparts(target), filesep(), '.', random_name, '.tmp'];
    [fid, reason] = calls.create(temporary, target);
    if fid < 0
        raise_error('io', file, sprintf('cannot write the file (%s)', reason), ...
                    'Check that its folder exists and is writable.');
    end
    cleaner = onCleanup(@() discard_temporary(fid, temporary, calls));

    rounded = write_plan(fid, plan, file);
    require_written(fclose(fid) == 0, file);
    % Octave's fclose does not report a buffer that failed to reach the disk.
    require_written(opens_as_tpk(temporary), file);

    [is_replaced, reason] = calls.replace(temporary, target);
    if ~is_replaced
        raise_error('io', file, sprintf('cannot replace the file (%s)', strtrim(reason)), ...
                    'Close any program that has it open.');
    end
    warn_of_other_suffix(file);
    if ~isempty(rounded)
        warning('tensorpack:rounded', ...
                '%s: rounded %s to fit the types in the ''Like'' file. The first is %s.', ...
                file, counted(numel(rounded), 'tensor'), quoted(rounded{1}));
    end
end

function warn_of_other_suffix(file)
% tpk_read opens these formats, so a user may well expect that they are written too.
    dot = find(file == '.', 1, 'last');
    suffix = char(lower_ascii(file(dot:end)));
    if any(strcmp(suffix, {'.npy', '.npz', '.safetensors'}))
        warning('tensorpack:suffix', ...
                ['%s: this file is a .tpk, although its name ends in %s, so other tools will ' ...
                 'not open it. ''tensorpack unpack'' writes other formats.'], file, suffix);
    end
end

function refuse_protected_target(target, file, calls)
% Throw if something is at TARGET that must not be replaced.
    if exist(target, 'dir')
        raise_error('io', file, 'this is a folder', 'Give the name of a file.');
    end
    if calls.is_read_only(target)
        raise_error('io', file, 'the file is read-only or locked, so it was not replaced', ...
                    'Make it writable, close any program that has it open, or use another name.');
    end
end

function answer = opens_as_tpk(path)
% True if the file has a sound header and index, and its full size.
    try
        open_tpk(path);
        answer = true;
    catch
        answer = false;
    end
end

function discard_temporary(fid, temporary, calls)
% Close and remove the temporary file, unless the write got far enough to do so itself.
    is_open = ~isempty(fopen(fid));
    if is_open
        fclose(fid);
    end
    calls.remove(temporary);
end
