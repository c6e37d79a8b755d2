//! `fma` rounds once, whether or not the processor has the instruction.

use super::accuracy::Real;
use super::{Kernel, Random, Variant};
use crate::hlo::Op;

fn check<F: Real>() {
    let mut random = Random(1);
    let mut draw = |_| F::of(random.between(-40.0, 40.0).exp2() * random.between(-1.0, 1.0));
    let (mut a, mut b): (Vec<F>, Vec<F>) =
        ((0..200).map(&mut draw).collect(), (0..200).map(draw).collect());
    // These leave just what rounding the product would lose.
    let mut c: Vec<F> = a.iter().zip(&b).map(|(&a, &b)| -(a * b)).collect();
    // The product alone overflows.
    a.push(F::max_value());
    b.push(F::of(1.5));
    c.push(-F::max_value());
    let expected: Vec<F> = (0..a.len()).map(|i| a[i].mul_add(b[i], c[i])).collect();
    assert!(expected.iter().all(|x| x.is_normal()));
    for variant in Variant::with_unfused(F::TYPE) {
        let kernel = Kernel::new(variant, &Op::Fma, &[F::TYPE; 3], F::TYPE, None);
        assert!(kernel.run::<F, F>(&[&a, &b, &c]) == expected, "{variant:?}");
    }
}

#[test]
fn the_product_is_not_rounded() {
    check::<f32>();
    check::<f64>();
}
