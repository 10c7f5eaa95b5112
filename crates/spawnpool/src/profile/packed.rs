//! Encodes whole numbers as short text: five bits to a Base64 digit, lowest first, with a sixth bit for "more".

use alloc::vec::Vec;

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// A line is ended once it is longer than this, which is far below a reader's limit.
const LINE_BYTES: usize = 1 << 20;

/// Lines of one type, each with whole rows of numbers.
pub(super) struct Packed {
    kind: &'static str,
    text: Vec<u8>,
    /// Where the open line starts, if there is one.
    line: Option<usize>,
}

impl Packed {
    pub(super) const fn new(kind: &'static str) -> Self {
        Self { kind, text: Vec::new(), line: None }
    }

    #[inline]
    pub(super) fn push<const N: usize>(&mut self, row: [u64; N]) {
        if self.line.is_none_or(|start| self.text.len() - start > LINE_BYTES) {
            self.begin_line();
        }
        for mut number in row {
            while number >= 32 {
                self.text.push(DIGITS[32 + number as usize % 32]);
                number /= 32;
            }
            self.text.push(DIGITS[number as usize]);
        }
    }

    #[cold]
    fn begin_line(&mut self) {
        self.end_line();
        self.line = Some(self.text.len());
        self.text.extend(
            [r#"{"type":""#, self.kind, r#"","data":""#].iter().flat_map(|part| part.bytes()),
        );
    }

    fn end_line(&mut self) {
        if self.line.take().is_some() {
            self.text.extend(b"\"}\n");
        }
    }

    #[cfg(feature = "sites")]
    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    #[cfg(feature = "sites")]
    pub(super) fn capacity(&self) -> usize {
        self.text.capacity()
    }

    pub(super) fn move_to(&mut self, lines: &mut Vec<u8>) {
        self.end_line();
        lines.append(&mut self.text);
    }
}

#[test]
fn rows_are_packed_into_lines_of_bounded_length() {
    let (mut packed, mut lines) = (Packed::new("t"), Vec::new());
    packed.push([0, 31, 32, 1025]);
    packed.move_to(&mut lines);
    assert_eq!(lines, b"{\"type\":\"t\",\"data\":\"AfgBhgB\"}\n");
    (0..200_000).for_each(|_| packed.push([u64::MAX]));
    packed.move_to(&mut lines);
    assert_eq!(lines.iter().filter(|&&byte| byte == b'\n').count(), 4);
}
