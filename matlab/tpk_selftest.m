function failures = tpk_selftest(folder)
%TPK_SELFTEST Check that tensorpack's functions work on this MATLAB.
%   TPK_SELFTEST prints each check that fails and a count, and throws tensorpack:selftest if any
%   check failed. It writes a few megabytes to a temporary folder, and removes them again.
%
%   Each valid fixture of the format must give its recorded names, shapes, types, values and
%   attributes: whole, in part, and after a rewrite. Each invalid fixture must give its error code.
%   Further checks cover large tensors, structs, layouts, printing, strings, replacing a file,
%   and saving and restoring nested values.
%
%   TPK_SELFTEST(FOLDER) takes the fixtures from FOLDER/valid and FOLDER/invalid.
%
%   FAILURES = TPK_SELFTEST(...) returns the failures as a cell of text instead.
%
%   Example:
%     tpk_selftest
%
%   See also TPK_READ, TPK_INFO, TPK_WRITE, TPK_SAVE, TPK_RESTORE.
    if nargin < 1
        folder = default_fixture_folder();
    end
    folder = file_argument(folder, 'tpk_selftest');
    checks = [fixture_checks(folder, 'valid', @check_valid_fixture)
              fixture_checks(folder, 'invalid', @check_invalid_fixture)
              feature_checks()
              tree_checks()];
    total = size(checks, 1);
    state = warning('off', 'tensorpack:plain_values');  % The checks read files in both ways.
    restorer = onCleanup(@() warning(state));
    found = cell(0, 1);
    for n = 1:total
        try
            run_in_scratch_folder(checks{n, 2});
        catch failure
            found{end + 1, 1} = sprintf('%s: %s', checks{n, 1}, failure.message);  %#ok<AGROW>
        end
    end
    if nargout > 0
        failures = found;
        return
    end
    summary = sprintf('%d of %d checks pass', total - numel(found), total);
    fprintf('%s\n', found{:}, summary);
    if ~isempty(found)
        raise_error('selftest', 'tpk_selftest', ['only ' summary], ...
                    'Please report the lines above.');
    end
end

function folder = default_fixture_folder()
% The fixtures are beside this file after 'tensorpack matlab', and one folder up in a checkout.
    here = fileparts(mfilename('fullpath'));
    folder = fullfile(here, 'tpk_fixtures');
    if ~exist(folder, 'dir')
        folder = fullfile(fileparts(here), 'fixtures');
    end
end

function checks = fixture_checks(folder, kind, check)
% A row {title, check} for each fixture in FOLDER/KIND, like those of FEATURE_CHECKS.
    kind_folder = anchored_path(fullfile(folder, kind));
    listing = dir(fullfile(kind_folder, '*.tpk'));
    if isempty(listing)
        raise_error('io', fullfile(folder, kind), 'there are no fixtures here', ...
                    'Run ''tensorpack matlab DIR'', which writes them beside tpk_selftest.m.');
    end
    checks = cell(numel(listing), 2);
    for n = 1:numel(listing)
        file = fullfile(kind_folder, listing(n).name);
        json_file = [file(1:end - numel('.tpk')) '.json'];
        checks{n, 1} = [kind '/' listing(n).name];
        checks{n, 2} = @(scratch_file) check(file, read_json(json_file), scratch_file);
    end
end

function check_invalid_fixture(file, expected, ~)
% Throw unless reading FILE fails with the code that its JSON gives. A fault in the tree leaves the
% tensors readable.
    if isfield(expected, 'tree')
        tpk_read(file);
        expect_error(expected.code, @() tpk_restore(file));
    else
        expect_error(expected.code, @() tpk_read(file));
    end
end

function run_in_scratch_folder(check)
% Call CHECK with the name of a file that does not exist yet, in a new folder of its own.
    folder = tempname();
    [~, random_name] = fileparts(folder);
    file = fullfile(folder, [random_name '.tpk']);
    mkdir(folder);
    remover = onCleanup(@() remove_scratch_folder(folder, file));
    check(file);
end

function remove_scratch_folder(folder, file)
% The file is removed by name, since Octave asks before it removes a folder that is not empty.
    calls = file_system();
    calls.remove(file);
    [~] = rmdir(folder);
end

function value = read_json(file)
% Decode a JSON file. jsondecode may end a text at a zero, so each becomes char(1) and 'zero'.
    [fid, reason] = fopen(file, 'r');
    if fid < 0
        raise_error('io', file, sprintf('cannot open the file (%s)', reason), 'Check the path.');
    end
    closer = onCleanup(@() fclose(fid));
    text = decode_utf8(fread(fid, Inf, '*uint8'));
    value = jsondecode(strrep(text, '\u0000', '\u0001zero'));
end
