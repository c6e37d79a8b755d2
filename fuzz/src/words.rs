//! Mutates text by whole words, since almost any changed byte stops it in the parser.

use crate::generator::Random;

const EDGES: [&str; 12] = [
    "0",
    "1",
    "2",
    "3",
    "17",
    "65",
    "-1",
    "65536",
    "2147483647",
    "4294967296",
    "4611686018427387904",
    "9223372036854775807",
];
const TYPE_BITS: [&str; 6] = ["1", "4", "8", "16", "32", "64"];

/// For `fuzz_mutator!`. Half of the mutations are libFuzzer's own.
pub fn mutate_words(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Random(seed.into());
    let text = str::from_utf8(&data[..size]).ok().filter(|_| random.bits().is_multiple_of(2));
    match text.and_then(|text| mutated(text, &mut random)) {
        Some(text) if text.len() <= max_size => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Replaces a number or a name, once or wherever it stands. The latter keeps shapes consistent.
fn mutated(text: &str, random: &mut Random) -> Option<String> {
    let mut below = |count: usize| (random.bits() as usize).checked_rem(count);
    let is_number = below(3)? > 0;
    let is_part = |c: char| match is_number {
        true => c.is_ascii_digit(),
        false => c.is_ascii_alphanumeric() || "_-.%".contains(c),
    };
    // Every second piece is a word.
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find(is_part) {
        let end = rest[start..].find(|c| !is_part(c)).map_or(rest.len(), |length| start + length);
        pieces.extend([&rest[..start], &rest[start..end]]);
        rest = &rest[end..];
    }
    let [chosen, other] = [below(pieces.len() / 2)?, below(pieces.len() / 2)?].map(|n| 2 * n + 1);
    let follows_a_type = |at: usize| is_number && pieces[at - 1].ends_with(['f', 's', 'u', 'i']);
    let (old, is_type) = (pieces[chosen], follows_a_type(chosen));
    let new = match is_number && below(4)? > 0 {
        true if is_type => TYPE_BITS[below(TYPE_BITS.len())?],
        true => EDGES[below(EDGES.len())?],
        false => pieces[other],
    };
    let is_everywhere = below(2)? == 0;
    let piece = |at: usize| {
        let is_alike = at % 2 == 1 && pieces[at] == old && follows_a_type(at) == is_type;
        if at == chosen || is_everywhere && is_alike { new } else { pieces[at] }
    };
    Some((0..pieces.len()).map(piece).chain([rest]).collect())
}
