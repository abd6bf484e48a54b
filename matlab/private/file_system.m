function calls = file_system()
%FILE_SYSTEM The few file operations for which MATLAB and Octave need different functions.
%   CALLS = FILE_SYSTEM() is a struct of function handles, which take names from ANCHORED_PATH:
%     PATH = resolve(PATH)                      The file that a write to PATH should replace.
%     ANSWER = is_read_only(PATH)               True if a file is there and may not be changed.
%     [FID, REASON] = create(PATH, TARGET)      Open a new file that is going to replace TARGET.
%     [IS_DONE, REASON] = replace(PATH, TARGET) Move PATH to TARGET.
%     remove(PATH)                              Delete the file, if there is one.
%     NAMES = list(FOLDER)                      A cell column of the files in a folder, if any.
%     unzip(PATH, FOLDER)                       Unzip into a folder that exists.
%
%   Octave's movefile goes through a shell and its delete expands wildcards, so in Octave the
%   system calls are used instead. They also keep symbolic links and permissions. They are called
%   through feval, because MATLAB does not have them.
    if is_octave()
        calls = struct('resolve', @octave_resolve, 'is_read_only', @octave_is_read_only, ...
                       'create', @octave_create, 'replace', @octave_replace, ...
                       'remove', @octave_remove, 'list', @octave_list, 'unzip', @octave_unzip);
    else
        calls = struct('resolve', @(path) path, 'is_read_only', @matlab_is_read_only, ...
                       'create', @matlab_create, 'replace', @matlab_replace, ...
                       'remove', @matlab_remove, 'list', @matlab_list, 'unzip', @unzip);
    end
end

function answer = can_open_for_update(path)
% True if the system lets us change this existing file. The test itself changes nothing.
    fid = fopen(path, 'r+');
    answer = fid >= 0;
    if answer
        fclose(fid);
    end
end

function answer = matlab_is_read_only(path)
    % exist would also find PATH.m, so the test for a file is whether it opens for reading.
    fid = fopen(path, 'r');
    answer = false;
    if fid >= 0
        fclose(fid);
        answer = ~can_open_for_update(path);
    end
end

function [fid, reason] = matlab_create(path, ~)
    [fid, reason] = fopen(path, 'w');
end

function [is_done, reason] = matlab_replace(path, target)
    % The option 'f' is not given, since it would replace a read-only file.
    [is_done, reason] = movefile(path, target);
end

function matlab_remove(path)
    if exist(path, 'file')
        delete(path);
    end
end

function names = matlab_list(folder)
    listing = dir(folder);
    names = reshape({listing(~[listing.isdir]).name}, [], 1);
end

function path = octave_resolve(path)
    path = feval('tilde_expand', path);
    [resolved, status] = feval('canonicalize_file_name', path);
    if status == 0
        path = resolved;
    end
end

function answer = octave_is_read_only(path)
    [info, status] = feval('stat', path);
    answer = false;
    if status == 0 && feval('S_ISREG', info.mode)
        % The superuser can open any file, so the permissions are looked at too.
        answer = ~any(info.modestr == 'w') || ~can_open_for_update(path);
    end
end

function [fid, reason] = octave_create(path, target)
    [old, status] = feval('stat', target);
    target_exists = status == 0;
    if target_exists && ~feval('S_ISREG', old.mode)
        fid = -1;
        reason = 'the name belongs to something other than a regular file';
        return
    end
    if target_exists
        % Octave has no chmod, so the old permissions are passed on through the umask. umask takes
        % the octal digits as a decimal number.
        all_permissions = 2^9 - 1;
        withheld = all_permissions - bitand(old.mode, all_permissions);
        previous_mask = feval('umask', str2double(dec2base(withheld, 8)));
        restorer = onCleanup(@() feval('umask', previous_mask));
    end
    [fid, reason] = fopen(path, 'w');
end

function [is_done, reason] = octave_replace(path, target)
    [status, reason] = feval('rename', path, target);
    is_done = status == 0;
end

function octave_remove(path)
    [~, ~] = feval('unlink', path);
end

function names = octave_list(folder)
    names = feval('readdir', folder);
    names = names(~strcmp(names, '.') & ~strcmp(names, '..'));
end

function octave_unzip(path, folder)
    % Octave's unzip runs this same program, but changes the current folder to do so, which drops
    % each relative folder from the path.
    [status, said] = feval('system', sprintf('unzip -nq "%s" -d "%s" 2>&1', path, folder));
    if status ~= 0
        error('tensorpack:io', 'unzip ended with %d: %s', status, said);
    end
end
