function sizes = split_channels(weight, channels)
%SPLIT_CHANNELS The two sizes CHANNELS/G and G, for a WEIGHT from DESCRIBE_WEIGHTS.
    groups = weight.groups;
    if isempty(groups)
        groups = 1;  % This leaves the channels on one axis, which is true of any grouping.
    end
    if ~isscalar(groups) || ~is_whole(groups, 1) || mod(channels, double(groups)) ~= 0
        fault = sprintf('has %s, which cannot be split into the given number of groups', ...
                        counted(channels, 'channel'));
        refuse_tensor('bad_argument', weight.file, weight.name, fault, ...
                      'Give the right ''Groups''.');
    end
    sizes = [channels / double(groups), double(groups)];
end
