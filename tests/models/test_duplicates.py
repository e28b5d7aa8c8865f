import numpy as np

from nowlab_models.core.duplicates import duplicate_groups


def test_copies_are_grouped_whatever_their_unit_sign_noise_and_blanks():
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, 900)).cumsum(axis=1)
    patchy = np.where(random.random(900) < 0.3, np.nan, 32 + 1.8 * a)
    noisy = -1e-7 * (b + 0.02 * b.std() * random.normal(size=900))
    assert duplicate_groups(np.column_stack([a, b, c, patchy, noisy, a])) == [[0, 3, 5], [1, 4]]


def test_drifts_constants_and_shared_error_codes_make_no_duplicates():
    random = np.random.default_rng(1)
    drifts = np.arange(900.0)[:, None] * [1, 2] + 5 * random.normal(size=(900, 2))
    coded = random.normal(size=(900, 2))
    coded[400] = 99999
    still, blank = np.ones((900, 2)), np.full((900, 2), np.nan)
    assert duplicate_groups(np.hstack([drifts, coded, still, blank])) == []
    assert duplicate_groups(np.empty((0, 3))) == []
