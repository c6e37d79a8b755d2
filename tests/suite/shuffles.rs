//! Long chains of data movement, beside the same permutation done in Rust.

use std::fmt::Write;

use hlojit::{ArrayLiteral, HloModule, Literal};

use crate::plans::steps;
use crate::support::{interpreter, jits, run_guarded};

/// Takes the elements as a matrix, transposes it and adds one, `rounds` times.
fn shuffles(rows: usize, columns: usize, rounds: usize) -> String {
    let count = rows * columns;
    let mut text = format!(
        "ENTRY main {{
            x0 = s32[{count}] parameter(0)
            one = s32[{count}] broadcast(s32[] constant(1)), dimensions={{}}\n"
    );
    for round in 0..rounds {
        writeln!(
            text,
            "matrix{round} = s32[{rows},{columns}] reshape(x{round})
             turned{round} = transpose(matrix{round}), dimensions={{1,0}}
             x{} = add(s32[{count}] reshape(turned{round}), one)",
            round + 1
        )
        .unwrap();
    }
    text + "}"
}

fn check(rows: usize, columns: usize, rounds: usize) {
    let vector = |elements: &[i32]| -> Literal {
        ArrayLiteral::from_slice(&[elements.len()], elements).unwrap().into()
    };
    let mut deck: Vec<i32> = (0..rows * columns).map(|card| card as i32).collect();
    let argument = vector(&deck);
    for _ in 0..rounds {
        deck = (0..deck.len()).map(|at| deck[at % rows * columns + at / rows] + 1).collect();
    }
    let module = HloModule::parse(&shuffles(rows, columns, rounds)).unwrap();
    for (name, options) in jits().chain([("the interpreter".to_owned(), interpreter())]) {
        let result = run_guarded(&module, std::slice::from_ref(&argument), options).unwrap();
        assert!(result == vector(&deck), "{rounds} rounds of {rows} by {columns} on {name}");
    }
}

#[test]
fn a_deck_is_shuffled_any_number_of_times() {
    for rounds in [3, 16, 20, 70] {
        check(2, 26, rounds);
    }
}

#[test]
fn an_image_is_scrambled_again_and_again() {
    check(37, 11, 12);
    check(640, 480, 8);
}

#[test]
fn a_long_chain_is_cut_into_kernels() {
    assert_eq!(steps(&shuffles(37, 11, 3)).len(), 1);
    assert!((6..=10).contains(&steps(&shuffles(37, 11, 40)).len()));
}
