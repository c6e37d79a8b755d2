//! Networks whose images have their channels first.

use hlojit::Stage;

use crate::forms::check;
use crate::plans::stage;
use crate::support::Slack;

const WINDOW: &str = "window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01";
const ERROR: Slack = Slack::Error { relative: 1e-4, absolute: 1e-2 };

/// Two convolutions and a sum over the pixels. `between` makes `y` of `x`, both `f32[2,channels,6,10]`.
fn network(channels: usize, between: &str) -> String {
    let between = between.replace('C', &channels.to_string());
    format!(
        "later {{ a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }}
        is_greater {{ ROOT c = compare(f32[] parameter(0), f32[] parameter(1)), direction=GE }}
        ENTRY main {{
            zero = f32[] constant(0)
            first = f32[{channels},3,3,3] parameter(1)
            x = f32[2,{channels},6,10] convolution(f32[2,3,6,10] parameter(0), first), {WINDOW}
            {between}
            z = f32[2,{channels},6,10] convolution(y, f32[{channels},{channels},3,3] parameter(2)), {WINDOW}
            ROOT total = reduce(z, zero), dimensions={{2,3}}, to_apply=sum
        }}"
    )
}

fn moves_channels(text: &str) -> bool {
    !stage(text, Stage::Optimized).contains("->bf01")
}

#[test]
fn channels_stay_last_between_convolutions() {
    let steps = [
        "bias = f32[2,C,6,10] broadcast(f32[C] parameter(3)), dimensions={1}
         y = tanh(add(x, bias))",
        "y = reduce-window(x, zero), window={size=1x1x3x2 pad=0_0x0_0x1_1x0_1}, to_apply=sum",
        "part = slice(x), slice={[0:2], [1:C], [0:6:2], [3:10]}
         y = pad(part, zero), padding=0_0x0_1x1_0_1x2_1",
        "top = slice(x), slice={[0:2], [0:5], [0:6], [0:10]}
         rest = slice(x), slice={[0:2], [5:C], [0:6], [0:10]}
         turned = reverse(rest), dimensions={1,2}
         y = concatenate(turned, top), dimensions={1}",
        "corner = slice(x), slice={[0:2], [0:C], [0:3], [0:1]}
         wide = f32[2,C,3,2,10] broadcast(f32[2,C,3] reshape(corner)), dimensions={0,1,2}
         y = f32[2,C,6,10] reshape(wide)",
        "columns = reduce(x, zero), dimensions={0,2}, to_apply=sum
         spread = f32[2,C,6,10] broadcast(columns), dimensions={1,3}
         y = subtract(x, spread)",
        "last = reduce(x, zero), dimensions={1}, to_apply=later
         spread = f32[2,C,6,10] broadcast(last), dimensions={0,2,3}
         y = subtract(x, spread)",
        "y = select-and-scatter(x, f32[2,C,3,5] parameter(3), zero),
            window={size=1x1x2x2 stride=1x1x2x2}, select=is_greater, scatter=sum",
    ];
    for step in steps {
        let text = network(40, step);
        assert!(moves_channels(&text), "{step}");
        check(&text, ERROR);
    }
}

#[test]
fn a_reducer_that_does_not_commute_meets_its_elements_in_their_order() {
    let first_positive = "keep {
        a = f32[] parameter(0)  b = f32[] parameter(1)
        is_positive = compare(a, f32[] constant(0)), direction=GT
        ROOT c = select(is_positive, a, b)
    }";
    let step = "found = reduce(x, zero), dimensions={1,2}, to_apply=keep
        spread = f32[2,C,6,10] broadcast(found), dimensions={0,3}
        y = add(x, spread)";
    check(&format!("{first_positive} {}", network(40, step)), ERROR);
}

#[test]
fn few_channels_stay_first() {
    assert!(!moves_channels(&network(8, "y = tanh(x)")));
}
