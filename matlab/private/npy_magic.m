function codes = npy_magic()
%NPY_MAGIC The six bytes that start an .npy array, as a row of doubles.
    codes = [147, double('NUMPY')];
end
