function failures = tpk_selftest(folder)
%TPK_SELFTEST Check that tensorpack's functions work on this MATLAB.
%   TPK_SELFTEST prints each check that fails and a count, and throws tensorpack:selftest if any
%   check failed. It writes a few megabytes to a temporary folder, and removes them again.
%
%   Each valid fixture of the format must give its recorded names, shapes, types, values and
%   attributes: whole, in part, and after a rewrite. Each invalid fixture must give its error code.
%   Further checks cover large tensors, structs, layouts, printing, strings, replacing a file,
%   saving and restoring nested values, and .npy, .npz and .safetensors files.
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
        fixtures = default_fixtures();
    else
        fixtures = fixtures_in_folder(file_argument(folder, 'tpk_selftest'));
    end
    checks = [fixture_checks(fixtures, 'valid', @check_valid_fixture)
              fixture_checks(fixtures, 'invalid', @check_invalid_fixture)
              feature_checks()
              tree_checks()
              other_format_checks()];
    total = size(checks, 1);
    % The checks give cause for these warnings on purpose.
    state = [warning('off', 'tensorpack:plain_values'), warning('off', 'tensorpack:renamed'), ...
             warning('off', 'tensorpack:left_out')];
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

function fixtures = default_fixtures()
% A cell with a row {name, bytes} for each file, such as valid/example.tpk. They are packed into one
% file beside this one after 'tensorpack matlab', and are one folder up in a checkout.
    here = fileparts(mfilename('fullpath'));
    packed = fullfile(here, 'tpk_selftest.tpk');
    if exist(packed, 'file')
        [contents, names] = tpk_read(packed);
        fixtures = [names; values(contents, names)]';
    else
        fixtures = fixtures_in_folder(fullfile(fileparts(here), 'fixtures'));
    end
end

function fixtures = fixtures_in_folder(folder)
% As DEFAULT_FIXTURES, for FOLDER/valid and FOLDER/invalid.
    calls = file_system();
    fixtures = cell(0, 2);
    for kind = {'valid', 'invalid'}
        kind_folder = fullfile(folder, kind{1});
        names = calls.list(anchored_path(kind_folder));
        if isempty(names)
            raise_error('io', kind_folder, 'there are no fixtures here', ...
                        'Run ''tensorpack matlab DIR'', which writes them beside tpk_selftest.m.');
        end
        contents = cellfun(@(name) content_of(fullfile(kind_folder, name)), names, ...
                           'UniformOutput', false);
        fixtures = [fixtures; joined_texts([kind{1} '/'], names), contents];  %#ok<AGROW>
    end
end

function bytes = content_of(file)
    [input, closer] = open_input(file);  %#ok<ASGLU>
    bytes = read_bytes(input, 0, input.disk_size);
end

function checks = fixture_checks(fixtures, kind, check)
% A row {title, check} for each fixture of this KIND, like those of FEATURE_CHECKS.
    names = fixtures(matches_glob(fixtures(:, 1), [kind '/*.tpk']), 1);
    checks = cell(numel(names), 2);
    for n = 1:numel(names)
        bytes = attr_value(fixtures, names{n}, []);
        json = attr_value(fixtures, [names{n}(1:end - numel('.tpk')) '.json'], []);
        checks(n, :) = {names{n}, @(scratch_file) check_fixture(check, bytes, json, scratch_file)};
    end
end

function check_fixture(check, bytes, json, scratch_file)
% jsondecode may end a text at a zero, so each becomes char(1) and 'zero'.
    file = fullfile(fileparts(scratch_file), 'fixture.tpk');
    put_file(file, bytes);
    check(file, jsondecode(strrep(decode_utf8(json), '\u0000', '\u0001zero')), scratch_file);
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
    remover = onCleanup(@() remove_folder(folder));
    check(file);
end
