function letters = spatial_letters(count)
%SPATIAL_LETTERS The letters of the first COUNT axes of a kernel or a feature map: '1', '2', ...
    letters = char(double('0') + (1:count));
end
