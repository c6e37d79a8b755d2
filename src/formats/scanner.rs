//! The lexer of both text formats: a cursor that hands out slices, and errors that show their place.

use std::borrow::Cow;
use std::fmt::Display;

use crate::error::{Error, Result};

/// The bytes that may continue a word.
pub(super) struct Alphabet([bool; 256]);

impl Alphabet {
    /// Letters, digits, `_` and `extra`.
    pub(super) const fn with(extra: &[u8]) -> Self {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 128 {
            table[byte] = (byte as u8).is_ascii_alphanumeric() || byte as u8 == b'_';
            byte += 1;
        }
        let mut index = 0;
        while index < extra.len() {
            table[extra[index] as usize] = true;
            index += 1;
        }
        Self(table)
    }
}

static NUMBER: Alphabet = Alphabet::with(b".+-");

/// Every method skips white space and comments first, unless its name says `adjacent`.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    source_name: &'a str,
    position: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str, source_name: &'a str) -> Self {
        Self { text, source_name, position: if text.starts_with('\u{feff}') { 3 } else { 0 } }
    }

    /// The same text from another place.
    pub(super) fn at(&self, position: usize) -> Self {
        Self { position, ..*self }
    }

    /// Passes everything up to the next `end`, and that too.
    pub(super) fn skip_past(&mut self, end: char) -> Result<()> {
        let Some(length) = self.text[self.position..].find(end) else {
            return Err(self.expected(format!("a `{end}` after this")));
        };
        self.position += length + end.len_utf8();
        Ok(())
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    pub(super) fn remaining(&self) -> usize {
        self.text.len() - self.position
    }

    /// The next byte, or 0 at the end.
    #[inline]
    pub(super) fn adjacent(&self) -> u8 {
        self.text.as_bytes().get(self.position).copied().unwrap_or(0)
    }

    /// The first byte of the next token, or 0 at the end.
    #[inline]
    pub(super) fn peek(&mut self) -> u8 {
        loop {
            match self.adjacent() {
                b' ' | b'\n' | b'\t' | b'\r' => self.position += 1,
                b'/' if self.skip_comment() => {}
                byte => return byte,
            }
        }
    }

    fn skip_comment(&mut self) -> bool {
        let rest = &self.text[self.position..];
        let length = match rest.as_bytes().get(1) {
            Some(b'/') => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            Some(b'*') => match rest.as_bytes()[2..].windows(2).position(|pair| pair == b"*/") {
                Some(inside) => inside + 4,
                None => return false,
            },
            _ => return false,
        };
        self.position += length;
        true
    }

    /// Where the next token starts.
    pub(super) fn offset(&mut self) -> usize {
        self.peek();
        self.position
    }

    pub(super) fn at_end(&mut self) -> bool {
        self.offset() == self.text.len()
    }

    #[inline]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.position += usize::from(found);
        found
    }

    pub(super) fn eat_adjacent(&mut self, byte: u8) -> bool {
        let found = self.adjacent() == byte;
        self.position += usize::from(found);
        found
    }

    pub(super) fn eat_str(&mut self, text: &str) -> bool {
        self.peek();
        let found = self.rest().starts_with(text.as_bytes());
        self.position += if found { text.len() } else { 0 };
        found
    }

    /// Takes the next word if it is `keyword`.
    pub(super) fn eat_keyword(&mut self, keyword: &str, alphabet: &Alphabet) -> bool {
        self.peek();
        let found = (self.rest().strip_prefix(keyword.as_bytes()))
            .is_some_and(|after| after.first().is_none_or(|&byte| !alphabet.0[usize::from(byte)]));
        self.position += if found { keyword.len() } else { 0 };
        found
    }

    #[inline]
    pub(super) fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.expected(format!("`{}`", byte as char))) }
    }

    pub(super) fn expect_str(&mut self, text: &str) -> Result<()> {
        if self.eat_str(text) { Ok(()) } else { Err(self.expected(format!("`{text}`"))) }
    }

    /// The longest run of `alphabet`, which may be empty.
    #[inline]
    pub(super) fn word(&mut self, alphabet: &Alphabet) -> &'a str {
        let start = self.offset();
        while alphabet.0[usize::from(self.adjacent())] {
            self.position += 1;
        }
        &self.text[start..self.position]
    }

    /// The text of a number of any kind, `inf` and `true` included.
    pub(super) fn number_text(&mut self) -> &'a str {
        self.word(&NUMBER)
    }

    #[inline]
    pub(super) fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let start = self.offset();
        let negative = self.eat_adjacent(b'-');
        if !self.adjacent().is_ascii_digit() {
            self.position = start;
            return Err(self.expected("an integer"));
        }
        let mut magnitude = Some(0u64);
        while let digit @ b'0'..=b'9' = self.adjacent() {
            magnitude =
                magnitude.and_then(|m| m.checked_mul(10)?.checked_add((digit - b'0').into()));
            self.position += 1;
        }
        let value = magnitude.map(|m| if negative { -i128::from(m) } else { m.into() });
        (value.and_then(|value| T::try_from(value).ok()))
            .ok_or_else(|| self.error_at(start, "this integer is out of range"))
    }

    /// Moves to the next item of a list whose opening bracket has been read. False after `close`.
    #[inline]
    pub(super) fn next_item(&mut self, close: u8, is_first: bool) -> Result<bool> {
        if self.eat(close) {
            Ok(false)
        } else if is_first || self.eat(b',') {
            Ok(true)
        } else {
            Err(self.expected(format!("`,` or `{}`", close as char)))
        }
    }

    /// Items between brackets, with commas.
    pub(super) fn list<T, C: Default + Extend<T>>(
        &mut self,
        [open, close]: &[u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        self.expect(*open)?;
        let (mut items, mut is_first) = (C::default(), true);
        while self.next_item(*close, std::mem::take(&mut is_first))? {
            items.extend([item(self)?]);
        }
        Ok(items)
    }

    /// What is between a pair of quotes, with its escapes untouched.
    pub(super) fn raw_string(&mut self) -> Result<&'a str> {
        let quote = self.peek();
        if !matches!(quote, b'"' | b'\'') {
            return Err(self.expected("a string"));
        }
        let (bytes, start) = (self.text.as_bytes(), self.position + 1);
        let mut end = start;
        while let Some(&byte) = bytes.get(end) {
            if byte == quote {
                self.position = end + 1;
                return Ok(&self.text[start..end]);
            }
            end += if byte == b'\\' { 2 } else { 1 };
        }
        Err(self.error_at(self.position, "this string never ends"))
    }

    /// A string with C's escapes.
    pub(super) fn c_string(&mut self) -> Result<Cow<'a, [u8]>> {
        let raw = self.raw_string()?;
        Ok(if raw.contains('\\') {
            unescape_c(raw.as_bytes()).into()
        } else {
            raw.as_bytes().into()
        })
    }

    /// Passes a bracketed group, whatever it holds, and gives its text with the brackets.
    pub(super) fn group(&mut self) -> Result<&'a str> {
        if !matches!(self.peek(), b'{' | b'[' | b'(') {
            return Err(self.expected("an opening bracket"));
        }
        let (start, mut depth) = (self.position, 0usize);
        while self.position < self.text.len() {
            match self.adjacent() {
                b'"' => {
                    self.raw_string()?;
                    continue;
                }
                b'{' | b'[' | b'(' => depth += 1,
                b'}' | b']' | b')' => depth -= 1,
                _ => {}
            }
            self.position += 1;
            if depth == 0 {
                return Ok(&self.text[start..self.position]);
            }
        }
        Err(self.error_at(start, "this bracket is never closed"))
    }

    #[cold]
    pub(super) fn expected(&mut self, what: impl Display) -> Error {
        let offset = self.offset();
        if offset == self.text.len() {
            let end = self.text.trim_end().len();
            return self.error_at(end, format!("expected {what}, but the text ends"));
        }
        match self.text[self.text.floor_char_boundary(offset)..].chars().next() {
            // It may be invisible, or look like the character that was meant.
            Some(found) if !found.is_ascii_graphic() => {
                let code = u32::from(found);
                self.error_at(
                    offset,
                    format!("expected {what}, but found the character U+{code:04X}"),
                )
            }
            _ => self.error_at(offset, format!("expected {what}")),
        }
    }

    #[cold]
    pub(super) fn error_at(&self, offset: usize, message: impl Into<String>) -> Error {
        self.locate(offset, Error::invalid_argument(message))
    }

    /// Adds the file, line and column, and the line itself with a mark under the place.
    #[cold]
    pub(super) fn locate(&self, offset: usize, error: Error) -> Error {
        const SHOWN: usize = 70;
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        let left = before.rsplit('\n').next().unwrap_or_default();
        let right = after.lines().next().unwrap_or_default();
        let column = left.chars().count();
        let hidden = column.saturating_sub(SHOWN);
        let mut shown = String::from(if hidden > 0 { "..." } else { "" });
        let mark = shown.len() + column - hidden;
        let visible = left.chars().skip(hidden).chain(right.chars().take(SHOWN));
        shown.extend(visible.map(|c| if c.is_control() { ' ' } else { c }));
        shown += if right.chars().nth(SHOWN).is_some() { "..." } else { "" };
        let (name, column, cause) = (self.source_name, column + 1, shortened(error.message()));
        let message = format!("{name}:{line}:{column}: {cause}\n  {shown}\n  {:mark$}^", "");
        Error::new(error.kind(), message)
    }
}

/// Drops the middle of a message that quotes a huge name or shape.
pub(super) fn shortened(message: &str) -> Cow<'_, str> {
    const KEPT: usize = 300;
    if message.len() <= 2 * KEPT {
        return message.into();
    }
    let head = &message[..message.floor_char_boundary(KEPT)];
    let tail = &message[message.ceil_char_boundary(message.len() - KEPT)..];
    format!("{head} ... {tail}").into()
}

fn unescape_c(mut raw: &[u8]) -> Vec<u8> {
    fn code(raw: &mut &[u8], radix: u32, most: usize) -> u32 {
        let digits = raw.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) =
            digits.fold((0, 0), |(n, value), digit| (n + 1, value * radix + digit));
        *raw = &raw[count..];
        value
    }
    let mut bytes = Vec::with_capacity(raw.len());
    while let Some(&byte) = raw.split_off_first() {
        if byte != b'\\' {
            bytes.push(byte);
        } else if matches!(raw.first(), Some(b'0'..=b'7')) {
            bytes.push(code(&mut raw, 8, 3) as u8);
        } else if let Some(&letter) = raw.split_off_first() {
            match letter {
                b'x' => bytes.push(code(&mut raw, 16, 2) as u8),
                b'u' | b'U' => {
                    let point = code(&mut raw, 16, if letter == b'u' { 4 } else { 8 });
                    let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                    bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
                }
                _ => {
                    let control = b"abtnvfr".iter().position(|&known| known == letter);
                    bytes.push(control.map_or(letter, |index| 7 + index as u8));
                }
            }
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_those_of_c() {
        let mut scanner = Scanner::new(r#" /* a */ "a\n\'\"\\\303\xa9\u00e9" // b"#, "");
        assert_eq!(&*scanner.c_string().unwrap(), "a\n'\"\\éé".as_bytes());
        assert!(scanner.at_end());
    }

    #[test]
    fn an_error_shows_a_short_piece_of_its_line() {
        let text = format!("first\n{}é!{}", "a".repeat(500), "b".repeat(500));
        let error = Scanner::new(&text, "file").error_at(text.find('!').unwrap(), "wrong");
        let lines: Vec<_> = error.message().lines().collect();
        assert_eq!(lines[0], "file:2:502: wrong");
        assert_eq!(lines[1].chars().position(|c| c == '!'), lines[2].find('^'));
        assert!(lines[1].len() < 200);
    }
}
