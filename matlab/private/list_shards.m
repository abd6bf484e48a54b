function listing = list_shards(input)
%LIST_SHARDS List a model whose index, a JSON file, says which .safetensors file has each tensor.
%   LISTING = LIST_SHARDS(INPUT) takes the index from OPEN_INPUT.
    file = input.file;
    what = 'the index of shards';
    refuse_invalid(input.disk_size > 1e8, 'limit', file, 'an index of shards takes over 100 MB');
    [keys, values] = json_members(index_text(input), file, what);
    weight_map = attr_value([keys, values], 'weight_map', '');
    if isempty(weight_map)
        raise_error('wrong_format', file, 'this JSON file has no weight_map', ...
                    'Give the model''s .safetensors.index.json, or its one .safetensors file.');
    end
    [names, homes] = json_members(weight_map, file, what);
    [shard_names, ~, shard_of_name] = unique(json_strings(homes, file, what));

    shard_count = numel(shard_names);
    listed = cell(shard_count, 1);
    unlisted = cell(shard_count, 1);
    metadata = cell(0, 2);
    paths = cell(shard_count, 1);
    for n = 1:shard_count
        [shard, paths{n}] = list_shard(shard_names{n}, file);
        own_names = names(shard_of_name == n);
        is_listed = require_names(shard, own_names, shard_names{n}, file);
        if ~isempty(shard.entries)
            [shard.entries.part] = deal(n);
        end
        listed{n} = shard.entries(is_listed);
        unlisted{n} = shard.entries(~is_listed);
        metadata = with_new_attrs(metadata, shard.metadata);
    end

    % What the index does not list comes last, so that it never takes a listed tensor's name.
    groups = [listed; unlisted];
    groups = groups(~cellfun('isempty', groups));
    listing = make_listing(vertcat(make_entries({}), groups{:}));
    listing.metadata = with_new_attrs(metadata, json_metadata(keys, values, 'metadata', file));
    listing.parts = paths;
end

function text = index_text(input)
% Editors on Windows may save UTF-16, or put a byte order mark before UTF-8.
    bytes = read_bytes(input, 0, input.disk_size);
    if bytes(1) == 255
        text = native2unicode(bytes(3:end)', 'UTF-16LE');
    else
        refuse_source(~is_utf8(bytes), input.file, 'the index of shards is not UTF-8');
        mark = [239, 187, 191];
        if begins_with(bytes, mark)
            bytes = bytes(numel(mark) + 1:end);
        end
        text = decode_utf8(bytes);
    end
    if sum(text == '{') > sum(text == '}') && text(find(~is_json_space(text), 1, 'last')) ~= '}'
        raise_error('truncated', input.file, 'the file is cut short: its JSON has no end', ...
                    'Copy the file again.');
    end
end

function [listing, path] = list_shard(name, index_file)
% A shard must be in the folder of its index, or below it.
    if ~isempty(regexp(name, '^[\\/]|^[A-Za-z]:|(^|[\\/])\.\.($|[\\/])', 'once')) || ...
       isempty(name) || any(name == 0)
        refuse_source(true, index_file, ['the shard ' quoted(name) ' is outside its folder']);
    end
    folder_end = find(index_file == '/' | index_file == filesep(), 1, 'last');
    file = [index_file(1:folder_end), name];
    if isempty(folder_end)
        file = ['.' filesep() name];  % A name such as ~/x must not leave the folder either.
    end
    if ~exist(anchored_path(file), 'file')
        raise_error('io', index_file, ['it needs the file ' quoted(name) ', which is missing'], ...
                    'Copy that file into the same folder.');
    end
    [shard, closer] = open_input(file);  %#ok<ASGLU>
    shard.file = printable(file);
    if ~strcmp(format_of(shard), 'safetensors')
        refuse_other_content(shard.start, shard.file);
    end
    listing = list_safetensors(shard);
    path = shard.path;
end

function is_listed = require_names(shard, names, shard_name, file)
% Throw unless the shard has each of NAMES, and say for each of its tensors whether it is one.
    present = {shard.entries.name};
    missing = names(~ismember(names, present));
    if ~isempty(missing)
        cause = sprintf('the index puts tensor %s in %s, which lacks it', quoted(missing{1}), ...
                        quoted(shard_name));
        raise_error('bad_source', file, cause, ...
                    'Copy the index and all its shards from the same version of the model.');
    end
    is_listed = ismember(present, names)';
end

function metadata = with_new_attrs(metadata, more)
% Shards usually repeat their metadata, and one copy is enough.
    is_new = cellfun(@(key, value) ~isequal(attr_value(metadata, key, {}), value), ...
                     more(:, 1), more(:, 2));
    metadata = [metadata; more(is_new, :)];
end
