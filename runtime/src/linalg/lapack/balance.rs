//! Exact similarity transforms that make eigenvalues easier to find (`gebal`).

use std::ops::Range;

use super::vector::{modulus, scaled, swap_columns, swap_rows};
use super::wide::Wide;

/// Moves rows and columns that isolate an eigenvalue to the edges, and returns the rest. `order`
/// receives the original position of each.
pub(super) fn permute<W: Wide>(a: &mut [W], order: &mut [usize]) -> Range<usize> {
    let n = order.len();
    order.iter_mut().enumerate().for_each(|(i, original)| *original = i);
    let mut exchange = |a: &mut [W], i, j| {
        swap_columns(a, n, i, j);
        swap_rows(a, n, i, j);
        order.swap(i, j);
    };
    let (mut low, mut high) = (0, n);
    while let Some(i) = (0..high).rfind(|&i| (0..high).all(|j| j == i || a[j * n + i].is_zero())) {
        high -= 1;
        exchange(a, i, high);
    }
    while let Some(j) = (low..high).find(|&j| (low..high).all(|i| i == j || a[j * n + i].is_zero()))
    {
        exchange(a, j, low);
        low += 1;
    }
    low..high
}

/// Replaces `a` by `D⁻¹ a D`, with powers of two in `scales` that bring the norm of each `active`
/// row close to that of its column.
pub(super) fn equilibrate<W: Wide>(a: &mut [W], active: Range<usize>, scales: &mut [f64]) {
    /// Keeps the scaled elements and the eigenvectors far from overflow.
    const LIMIT: f64 = 1e120;
    /// Balancing only helps, so it may stop before it has settled.
    const SWEEPS: usize = 100;
    let n = scales.len();
    scales.fill(1.0);
    for _ in 0..SWEEPS {
        let mut settled = true;
        for i in active.clone() {
            let norm = |start: usize, step: usize| {
                active.clone().fold(0.0, |norm: f64, k| norm.hypot(modulus(a[start + k * step])))
            };
            let (mut column, mut row) = (norm(i * n, 1), norm(i, n));
            if column == 0.0 || row == 0.0 {
                continue;
            }
            let (before, mut factor) = (column + row, 1.0);
            while column < row / 2.0 && scales[i] * factor < LIMIT {
                (factor, column, row) = (factor * 2.0, column * 2.0, row / 2.0);
            }
            while column / 2.0 >= row && scales[i] * factor > 1.0 / LIMIT {
                (factor, column, row) = (factor / 2.0, column / 2.0, row * 2.0);
            }
            if column + row < 0.95 * before {
                settled = false;
                scales[i] *= factor;
                for k in (0..n).filter(|&k| k != i) {
                    a[i * n + k] = scaled(a[i * n + k], factor);
                    a[k * n + i] = a[k * n + i].over_real(factor);
                }
            }
        }
        if settled {
            break;
        }
    }
}
