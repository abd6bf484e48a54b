function [role, layer_name] = role_by_name(name)
%ROLE_BY_NAME The role that the end of a NAME shows, in PyTorch's words or the toolbox's, or ''.
%   LAYER_NAME is the same for all the tensors of one layer, even of one in a stack.
    roles = {'weight', 'weights?|inputweights|weight_ih|kernel|scale|gamma|alpha'
             'recurrent_weight', 'recurrent_?weights?|weight_hh|recurrent_kernel'
             'bias', 'bias|bias_ih|offset|beta'
             'running_mean', 'running_mean|trainedmean|moving_mean'
             'running_var', 'running_var|trainedvariance|moving_variance'
             'state', 'num_batches_tracked|hiddenstate|cellstate'};
    last_dot = max([0, find(name == '.', 1, 'last')]);
    ending = lower(name(last_dot + 1:end));
    number = regexp(ending, '_l\d+$', 'match', 'once');
    word = ending(1:end - numel(number));
    layer_name = [name(1:last_dot), number];
    role = '';
    for n = 1:size(roles, 1)
        if ~isempty(regexp(word, ['^(' roles{n, 2} ')$'], 'once'))
            role = roles{n, 1};
        end
    end
end
