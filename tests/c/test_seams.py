"""C reads what each pair of features gives."""

from tests import seams


def test_each_pair_gives_the_right_values(c_driver, tmp_path):
    for pair, path in seams.packed_pairs(tmp_path).items():
        got = [tensor["hex"] for tensor in c_driver.dump(path)["tensors"]]
        want = [array.tobytes().hex() for array in seams.expected(pair).values()]
        assert sorted(got) == sorted(want), pair
