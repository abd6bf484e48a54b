function letters = toolbox_gate_order(layer)
%TOOLBOX_GATE_ORDER Input, forget, cell, output; and reset, update, candidate. So has PyTorch.
    orders = struct('lstm', 'ifco', 'gru', 'rzh', 'rnn', '');
    letters = orders.(layer);
end
