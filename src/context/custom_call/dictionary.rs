//! Reads the text of an MLIR dictionary attribute.

use half::{bf16, f16};

use super::Attribute;
use crate::shape::ElementType;

const MAX_DEPTH: usize = 32;
/// A larger `dense<x>` stays text, so that memory is proportional to the input.
const MAX_SPLAT: usize = 1024;

/// Returns `None` if `text` is anything but one dictionary.
pub(super) fn parse(text: &[u8]) -> Option<Vec<(String, Attribute)>> {
    match value(str::from_utf8(text).ok()?, 0)? {
        Attribute::Dictionary(entries) => Some(entries),
        _ => None,
    }
}

fn value(text: &str, depth: usize) -> Option<Attribute> {
    let text = text.trim();
    if depth > MAX_DEPTH || text.is_empty() {
        return None;
    }
    if let Some(inside) = between(text, "{", "}") {
        let entries = list(inside)?.into_iter().map(|text| entry(text, depth + 1));
        return entries.collect::<Option<_>>().map(Attribute::Dictionary);
    }
    if let Some(inside) = between(text, "[", "]") {
        let elements = list(inside)?.into_iter().map(|text| value(text, depth + 1));
        return elements.collect::<Option<_>>().map(Attribute::Array);
    }
    Some(typed_value(text).unwrap_or_else(|| Attribute::Other(text.into())))
}

fn entry(text: &str, depth: usize) -> Option<(String, Attribute)> {
    let (name, text) = name_and_value(text)?;
    Some((name, value(text, depth)?))
}

/// A name with no value is true.
fn name_and_value(entry: &str) -> Option<(String, &str)> {
    let (name, value) = match split(entry, b'=')?[..] {
        [name] => (name, "true"),
        [name, value] => (name, value),
        _ => return None,
    };
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte));
    Some((if is_bare { name.into() } else { String::from_utf8(string(name)?).ok()? }, value))
}

/// The type of the number or the array that `path` leads to.
pub(super) fn element_type(mut text: &str, path: &[&str]) -> Option<ElementType> {
    for name in path {
        let entries = list(between(text.trim(), "{", "}")?)?;
        text = entries.into_iter().filter_map(name_and_value).find(|entry| entry.0 == *name)?.1;
    }
    let name = match (between(text, "array<", ">"), &split(text, b':')?[..]) {
        (Some(inside), _) => inside.split(':').next()?.trim(),
        (None, &[_, name]) => match between(name, "tensor<", ">") {
            Some(sizes_and_name) => sizes_and_name.rsplit('x').next()?,
            None => name,
        },
        (None, _) => match scalar(text, "")? {
            Attribute::Bool(_) => "i1",
            Attribute::Integer(_) => "i64",
            _ => "f64",
        },
    };
    match name.split_once('i') {
        Some(("", "1")) => Some(ElementType::Pred),
        Some(("" | "s", bits)) => ElementType::from_name(&format!("s{bits}")),
        Some(("u", bits)) => ElementType::from_name(&format!("u{bits}")),
        _ => ElementType::from_name(name),
    }
}

fn typed_value(text: &str) -> Option<Attribute> {
    if let Some(inside) = between(text, "array<", ">") {
        let (element_type, elements) = inside.split_once(':').unwrap_or((inside, ""));
        let elements = list(elements)?.into_iter().map(|text| scalar(text, element_type.trim()));
        return elements.collect::<Option<_>>().map(Attribute::Array);
    }
    let (text, value_type) = match split(text, b':')?[..] {
        [text] => (text, ""),
        [text, value_type] => (text, value_type),
        _ => return None,
    };
    match between(text, "dense<", ">") {
        Some(inside) => dense(inside.trim(), value_type).map(Attribute::Array),
        None => string(text).map(Attribute::String).or_else(|| scalar(text, value_type)),
    }
}

fn dense(text: &str, tensor_type: &str) -> Option<Vec<Attribute>> {
    let mut sizes = between(tensor_type, "tensor<", ">")?.split('x');
    let element_type = sizes.next_back()?;
    let count = sizes.try_fold(1usize, |count, size| count.checked_mul(size.parse().ok()?))?;
    let elements: Option<Vec<_>> = if let Some(digits) = between(text, "\"0x", "\"") {
        let width = bit_width(element_type).filter(|&bits| bits >= 8)? as usize / 4;
        let element = |digits| {
            let bits = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
            from_bits(bits.swap_bytes() >> (64 - 4 * width), element_type)
        };
        digits.as_bytes().chunks(width).map(element).collect()
    } else {
        let words = text.split(['[', ']', ',']).map(str::trim).filter(|word| !word.is_empty());
        words.map(|word| scalar(word, element_type)).collect()
    };
    match elements? {
        elements if elements.len() == count => Some(elements),
        splat if splat.len() == 1 && count <= MAX_SPLAT => Some(vec![splat[0].clone(); count]),
        _ => None,
    }
}

fn scalar(text: &str, scalar_type: &str) -> Option<Attribute> {
    if let Ok(flag) = text.parse() {
        return Some(Attribute::Bool(flag));
    }
    if let Some(digits) = text.strip_prefix("0x") {
        return from_bits(u64::from_str_radix(digits, 16).ok()?, scalar_type);
    }
    Some(match (scalar_type, text.parse()) {
        ("f16", _) => Attribute::Float(f16::from_f64(text.parse().ok()?).into()),
        ("bf16", _) => Attribute::Float(bf16::from_f64(text.parse().ok()?).into()),
        ("f32", _) => Attribute::Float(text.parse::<f32>().ok()?.into()),
        ("f64", _) | (_, Err(_)) => Attribute::Float(text.parse().ok()?),
        (_, Ok(integer)) => Attribute::Integer(integer),
    })
}

fn from_bits(bits: u64, scalar_type: &str) -> Option<Attribute> {
    Some(match scalar_type {
        "f16" => Attribute::Float(f16::from_bits(bits as u16).into()),
        "bf16" => Attribute::Float(bf16::from_bits(bits as u16).into()),
        "f32" => Attribute::Float(f32::from_bits(bits as u32).into()),
        "f64" => Attribute::Float(f64::from_bits(bits)),
        _ if scalar_type.is_empty() || scalar_type.starts_with('u') => {
            Attribute::Integer(bits.into())
        }
        _ => {
            let unused = 128 - bit_width(scalar_type)?;
            Attribute::Integer(i128::from(bits) << unused >> unused)
        }
    })
}

fn bit_width(scalar_type: &str) -> Option<u32> {
    let digits = scalar_type.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    digits.parse().ok().filter(|bits| (1..=64).contains(bits))
}

fn string(text: &str) -> Option<Vec<u8>> {
    let mut rest = between(text, "\"", "\"")?.bytes();
    let mut bytes = Vec::new();
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    while let Some(byte) = rest.next() {
        bytes.push(match byte {
            b'"' => return None,
            b'\\' => match rest.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                escaped @ (b'"' | b'\\') => escaped,
                high => digit(high)? << 4 | digit(rest.next()?)?,
            },
            plain => plain,
        });
    }
    Some(bytes)
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

fn list(text: &str) -> Option<Vec<&str>> {
    if text.trim().is_empty() { Some(Vec::new()) } else { split(text, b',') }
}

/// Splits at each `separator` outside brackets and strings. Returns `None` if those are unbalanced.
fn split(text: &str, separator: u8) -> Option<Vec<&str>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            _ if in_string => {}
            b'>' if text[..position].ends_with('-') => {}
            b'{' | b'[' | b'<' | b'(' => depth += 1,
            b'}' | b']' | b'>' | b')' => depth = depth.checked_sub(1)?,
            _ if byte == separator && depth == 0 => {
                pieces.push(text[start..position].trim());
                start = position + 1;
            }
            _ => {}
        }
    }
    pieces.push(text[start..].trim());
    (depth == 0 && !in_string).then_some(pieces)
}

#[cfg(test)]
mod tests {
    use super::Attribute::*;
    use super::*;

    #[test]
    fn each_kind_of_value_is_read() {
        let integers = |values: &[i128]| Array(values.iter().copied().map(Integer).collect());
        for (text, expected) in [
            ("false", Bool(false)),
            ("-3 : i32", Integer(-3)),
            ("18446744073709551615 : ui64", Integer(u64::MAX.into())),
            ("1.000000e-01 : f32", Float(0.1f32.into())),
            ("2.5", Float(2.5)),
            ("0xFF800000 : f32", Float(f64::NEG_INFINITY)),
            (r#""a, \22b\22}\n\FF""#, String(b"a, \"b\"}\n\xff".to_vec())),
            ("array<i64: 1, -2>", integers(&[1, -2])),
            ("array<f32>", integers(&[])),
            ("[1 : i8, [2]]", Array(vec![Integer(1), integers(&[2])])),
            ("dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>", integers(&[1, 2, 3, 4])),
            ("dense<7> : tensor<3xui8>", integers(&[7, 7, 7])),
            (r#"dense<"0x0100FEFF"> : tensor<2xi16>"#, integers(&[1, -2])),
            (
                r#"{flag, "a b" = 1}"#,
                Dictionary(vec![("flag".into(), Bool(true)), ("a b".into(), Integer(1))]),
            ),
            ("#my.map<(a, b) -> (a)>", Other("#my.map<(a, b) -> (a)>".into())),
            ("dense<0> : tensor<99999999xi8>", Other("dense<0> : tensor<99999999xi8>".into())),
        ] {
            let entries = parse(format!("{{x = {text}, y = 0}}").as_bytes());
            assert_eq!(entries, Some(vec![("x".into(), expected), ("y".into(), Integer(0))]));
        }
    }

    #[test]
    fn numbers_and_arrays_have_their_declared_types() {
        use ElementType::*;
        for (text, expected) in [
            ("true", Some(Pred)),
            ("3", Some(S64)),
            ("2.5", Some(F64)),
            ("-3 : i32", Some(S32)),
            ("1.0 : bf16", Some(Bf16)),
            ("array<ui8: 1, 2>", Some(U8)),
            ("array<f32>", Some(F32)),
            ("dense<7> : tensor<3x2xsi16>", Some(S16)),
            ("[1 : i8]", None),
            (r#""a : i32""#, None),
            ("{x = 1}", None),
        ] {
            let dictionary = format!("{{x = 0 : i8, outer = {{y = 1, x = {text}}}}}");
            assert_eq!(element_type(&dictionary, &["outer", "x"]), expected, "{text}");
            assert_eq!(element_type(&dictionary, &["missing"]), None);
        }
    }

    #[test]
    fn other_text_is_not_a_dictionary() {
        let deep = format!("{{x = {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
        for text in ["", "opaque", r#"{"json":[1]}"#, "{x = [1}", "{x = }", "{a} {b}", &deep] {
            assert_eq!(parse(text.as_bytes()), None);
        }
    }
}
