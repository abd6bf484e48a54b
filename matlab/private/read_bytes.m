function data = read_bytes(tpk, offset, byte_count, type)
%READ_BYTES Read exactly BYTE_COUNT bytes from OFFSET, or throw.
%   DATA = READ_BYTES(TPK, OFFSET, BYTE_COUNT) is a column of uint8.
%
%   DATA = READ_BYTES(TPK, OFFSET, BYTE_COUNT, TYPE) is a column of the class TYPE.word (see
%   DTYPE_TABLE), which saves the copy that a typecast would make.
%
%   An offset past the file's own bytes leads to a shard or unzipped members: see AS_TPK.
    if nargin < 4
        word = 'uint8';
        word_bytes = 1;
    else
        word = type.word;
        word_bytes = type.word_bytes;
    end
    if ~isempty(tpk.parts) && offset >= tpk.parts.bases(2)
        part = find(tpk.parts.bases <= offset, 1, 'last') - 1;
        offset = offset - tpk.parts.bases(part + 1);
        [tpk, closer] = open_input(tpk.parts.paths{part});  %#ok<ASGLU>
    end
    if byte_count > 0 && fseek(tpk.fid, offset, 'bof') == 0
        data = fread(tpk.fid, byte_count / word_bytes, ['*' word]);
    else
        data = zeros(0, 1, word);
    end
    % fread gives no error when it reads too little.
    if numel(data) * word_bytes ~= byte_count
        cause = sprintf('only %d of the %d bytes at offset %d could be read', ...
                        numel(data) * word_bytes, byte_count, offset);
        raise_error('truncated', tpk.file, cause, ...
                    'Check that nothing is changing the file, and try again.');
    end
end
