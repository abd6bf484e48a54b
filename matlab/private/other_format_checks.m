function checks = other_format_checks()
%OTHER_FORMAT_CHECKS For tpk_selftest: checks of the formats other than .tpk, as in FEATURE_CHECKS.
    checks = {
        'reading .npy',         @check_npy
        'reading .npz',         @check_npz
        'reading .safetensors', @check_safetensors
    };
end

function check_npy(file)
% The name of the file does not matter, but for giving the array its name.
    [~, name] = fileparts(file);
    big_endian = uint8([0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0]);
    put_file(file, npy_bytes('>i2', 'False', '(2, 3)', big_endian));
    expect_same(tpk_restore(file), int16([1, 2, 3; 4, 5, 256]), 'a big-endian array');
    expect_same(tpk_read(file, name, 'Start', [2, 2]), int16([5, 256]), 'a slice');

    put_file(file, npy_bytes('<U2', 'True', '(1, 2)', to_bytes(uint32([233, 128512, 97, 0]))));
    accent_and_emoji = decode_utf8(uint8([195, 169, 240, 159, 152, 128]));
    expect_same(tpk_read(file, name), {accent_and_emoji, 'a'}, 'the text');

    one = npy_bytes('|b1', 'False', '()', uint8(1));
    put_file(file, [one; one]);
    [~, names] = tpk_read(file);
    expect_same(names, {name, [name '_2']}, 'the names of two arrays in one file');
    put_file(file, one(1:end - 1));
    expect_error('truncated', @() tpk_read(file));
    put_file(file, npy_bytes('|O', 'False', '(1,)', uint8(1)));
    expect_error('unsupported_dtype', @() tpk_read(file));
end

function bytes = npy_bytes(descr, fortran_order, shape, values)
    header = sprintf('{''descr'': ''%s'', ''fortran_order'': %s, ''shape'': %s, }\n', ...
                     descr, fortran_order, shape);
    bytes = [uint8([npy_magic(), 1, 0, numel(header), 0, double(header)])'; values(:)];
end

function check_npz(file)
% Python wrote this zip of compressed arrays, with the fields of a large zip. The array odd was then
% given a wrong checksum.
    digits = {
        '504b03042d000000080000002100bcb342b6ffffffffffffffff0800140066632f772e6e7079010010008c00'
        '00000000000052000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9769a4aea3a09e96'
        '5f54529498179f5f94920a12774bcc294e058a17672416a402f91a463a0ac69a3a0ab50a64032e0646062606'
        '6606160656063600504b03042d000000080000002100d20afef2ffffffffffffffff080014006c6f6e672e6e'
        '707901001000f011010000000000a500000000000000edc8310e01410040d1d53ac57443b20595c4017444a3'
        '50c9c68e28c4ca0c1a9cc285ad2b88f2bdeefff76ab35c6f07d5bd7ac436957d8ef3109fb769ac433c74f99a'
        '9bf3aecb6dfafe45732aa9ffe5d85c52dfa3d9a4578febf00a3f1a5600000000000000000000000000000000'
        '0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000'
        '00000000000000c0df7d00504b03042d0000000800000021004a805ba2ffffffffffffffff08001400726f77'
        '732e6e707901001000820000000000000054000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46e'
        'a510ada19e66a0aea3a05e9369a8aea9a300e41ac2b9b140465a7e514951625e7c7e514a2a48835b624e712a'
        '50bc3823b12015c8d730d4016aab55200cb8181800504b03042d000000080000002100e7715ee4ffffffffff'
        'ffffff070014006f64642e6e707901001000810000000000000045000000000000009bec17ea1b10c9c850c6'
        '50ad9e925a9c5ca46ea5a05e9369a8aea3a09e965f54529498179f5f94920a12774bcc294e058a17672416a4'
        '02f91a863a9a3a0ab50a14002e4600504b01022d032d000000080000002100bcb342b6ffffffffffffffff08'
        '001400000000000000000080010000000066632f772e6e7079010010008c0000000000000052000000000000'
        '00504b01022d032d000000080000002100d20afef2ffffffffffffffff08001c0000000000000000008001ff'
        'ffffff6c6f6e672e6e707901001800f011010000000000a5000000000000008c00000000000000504b01022d'
        '032d0000000800000021004a805ba2ffffffffffffffff08001c0000000000000000008001ffffffff726f77'
        '732e6e707901001800820000000000000054000000000000006b01000000000000504b01022d032d00000008'
        '0000002100e6715ee4ffffffffffffffff07001c0000000000000000008001ffffffff6f64642e6e70790100'
        '180081000000000000004500000000000000f901000000000000504b06062c000000000000002d002d000000'
        '000000000000040000000000000004000000000000003f010000000000007702000000000000504b06070000'
        '0000b60300000000000001000000504b050600000000040004003f010000770200000000'
    };
    put_file(file, uint8(hex2dec(reshape([digits{:}], 2, [])')));
    expect_same(tpk_read(file, 'fc/w'), int16([1, 2, 3; 4, 5, 6]), 'a compressed array');
    expect_same(tpk_read(file, 'long'), zeros(70000, 1, 'uint8'), 'a long array');
    expect_same(keys(tpk_read(file, '[fr]*')), {'fc/w'}, 'the arrays beside a structured one');
    expect_error('unsupported_dtype', @() tpk_read(file, 'rows'));
    expect_error('damaged_tensor', @() tpk_read(file, 'odd'));
    expect_error('io', @() put_file(fullfile(file, 'in no folder'), uint8(1)));
end

function check_safetensors(file)
% Names that are no field names stay as they are, in one file and through an index of shards.
    header = ['{"a.b":{"dtype":"F16","shape":[1,2],"data_offsets":[1,5]},' ...
              '"\u00e9 \"1\"":{"dtype":"I8","shape":[],"data_offsets":[0,1]},' ...
              '"__metadata__":{"by":"a\u0000b"}}'];
    put_file(file, [to_bytes(uint64(numel(header))); uint8([double(header), 255, 0, 60, 0, 192])']);
    odd_name = [decode_utf8(uint8([195, 169])) ' "1"'];
    [arrays, names] = tpk_read(file);
    expect_same({names, values(arrays, names)}, {{'a.b', odd_name}, {[1, -2], -1}}, 'the tensors');

    [folder, name, suffix] = fileparts(file);
    index = fullfile(folder, 'index.json');
    put_file(index, uint8(['{"metadata": {"total_size": 5}, ' ...
                           '"weight_map": {"a.b": "' name suffix '"}}']));
    expect_same(tpk_read(index, 'a.b'), single([1, -2]), 'a tensor of a shard');
    info = tpk_info(index);
    expect_same(values(info.metadata), {['a' char(0) 'b'], int64(5)}, 'the metadata');
end
