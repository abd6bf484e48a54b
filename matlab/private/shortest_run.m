function count = shortest_run()
%SHORTEST_RUN How many plain numbers of one class a list needs, to be saved as one tensor.
    count = 64;
end
