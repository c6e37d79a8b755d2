//! Factorizations of matrices with structure, on both sides of each change of algorithm.

#![cfg(feature = "linalg")]

use hlojit::ElementType::{self, C64, C128, F32, F64};

use crate::generator::factorizations::Factorization::{self, *};
use crate::generator::factorizations::Problem;
use crate::generator::matrices::Structure::{self, *};
use crate::generator::seeded_bytes;

fn assert_right(problems: impl IntoIterator<Item = Problem>) {
    let faults = Vec::from_iter(problems.into_iter().filter_map(|problem| problem.check().err()));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn problem(
    factorization: Factorization,
    structure: Structure,
    ty: ElementType,
    (rows, columns): (usize, usize),
) -> Problem {
    Problem {
        factorization,
        structure,
        ty,
        rows,
        columns,
        seed: (rows + structure as usize) as u64,
    }
}

#[test]
fn generated_problems_are_solved() {
    assert_right((0..150).map(|seed| Problem::from_bytes(&seeded_bytes(seed), 34)));
}

/// The QR iteration alone, one merge, and merges of merges.
#[test]
fn every_structure_has_its_spectrum_at_each_depth() {
    for structure in Structure::ALL {
        assert_right([
            problem(Svd, structure, F64, (24, 24)),
            problem(FullSvd, structure, C128, (25, 28)),
            problem(Svd, structure, F64, (53, 53)),
            problem(Eigh, structure, F64, (24, 24)),
            problem(Eigh, structure, C128, (25, 25)),
            problem(Eigh, structure, F64, (53, 53)),
        ]);
    }
}

#[test]
fn large_clusters_keep_their_values() {
    assert_right([
        // With this seed, element (i, j) is (i + j) % 3.
        Problem { seed: 0, ..problem(Svd, Periodic, F32, (180, 180)) },
        problem(Svd, Projector, F64, (150, 150)),
        problem(Eigh, Glued, F64, (129, 129)),
    ]);
}

#[test]
fn a_tall_matrix_keeps_its_small_singular_values() {
    assert_right(
        [(Svd, (2000, 8)), (Svd, (9, 1000)), (FullSvd, (40, 17))]
            .map(|(factorization, shape)| problem(factorization, Decaying, F64, shape)),
    );
}

#[test]
fn bands_of_any_magnitudes_converge() {
    for factorization in [Eigh, Svd] {
        // Unless tiny elements are dropped, the bulge of a sweep underflows in these.
        let ragged = |seed| Problem { seed, ..problem(factorization, Ragged, F64, (24, 24)) };
        assert_right([78, 172, 184].map(ragged));
    }
}

#[test]
fn blocked_routines_take_dependent_columns() {
    assert_right([
        problem(Cholesky, LowRank, C128, (65, 65)),
        problem(Cholesky, Decaying, C64, (17, 17)),
        problem(Cholesky, Periodic, F32, (65, 65)),
        problem(Lu, Periodic, C64, (65, 70)),
        problem(Qr, Periodic, F32, (70, 65)),
        problem(Qr, Graded, C128, (33, 40)),
    ]);
}

#[test]
#[ignore = "takes minutes, unless optimized"]
fn many_more_generated_problems_are_solved() {
    assert_right((150..5000).map(|seed| Problem::from_bytes(&seeded_bytes(seed), 200)));
}
