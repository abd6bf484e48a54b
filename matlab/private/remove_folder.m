function remove_folder(folder)
%REMOVE_FOLDER Remove a temporary folder of ours, and the files in it.
%   They are removed by name, since Octave asks before it removes a folder that is not empty.
    calls = file_system();
    for name = reshape(calls.list(folder), 1, [])
        calls.remove([folder filesep() name{1}]);
    end
    [~] = rmdir(folder);
end
