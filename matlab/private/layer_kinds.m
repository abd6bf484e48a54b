function kinds = layer_kinds()
%LAYER_KINDS The kinds of layer in SPEC.md section 6, as a cell row.
    kinds = {'conv', 'conv_transpose', 'linear', 'embedding', 'batch_norm', 'instance_norm', ...
             'layer_norm', 'group_norm', 'rms_norm', 'scale', 'prelu', 'lstm', 'gru', 'rnn'};
end
