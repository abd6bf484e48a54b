function listing = make_listing(entries)
%MAKE_LISTING What a file that is no .tpk holds. AS_TPK makes it look like one.
%   LISTING = MAKE_LISTING(ENTRIES) takes a column from MAKE_ENTRIES. The caller may fill in:
%     metadata  A cell with a row {key, value} for each attribute of the file.
%     parts     A cell column with the path of each further file that holds arrays: a shard, or
%               the unzipped members of an .npz.
    listing = struct('entries', entries, 'metadata', {cell(0, 2)}, 'parts', {cell(0, 1)});
end
