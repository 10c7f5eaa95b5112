//! Reads whole numbers from packed text: five bits to a Base64 digit, with a sixth bit for "more".

pub(super) struct Numbers<'a>(std::slice::Iter<'a, u8>);

impl<'a> Numbers<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self(text.as_bytes().iter())
    }

    pub(super) fn has_more(&self) -> bool {
        self.0.len() > 0
    }

    pub(super) fn digits_left(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<u64, String> {
        let mut number = 0;
        for shift in (0..64).step_by(5) {
            let digit = match *self.0.next().ok_or("the data ends within a row")? {
                letter @ b'A'..=b'Z' => letter - b'A',
                letter @ b'a'..=b'z' => letter - b'a' + 26,
                digit @ b'0'..=b'9' => digit - b'0' + 52,
                b'+' => 62,
                b'/' => 63,
                other => {
                    return Err(format!(
                        "the data has `{}`, which is no digit",
                        other.escape_ascii()
                    ));
                }
            };
            number |= u64::from(digit % 32) << shift;
            if digit < 32 {
                return Ok(number);
            }
        }
        Err("the data has a number of over 64 bits".into())
    }

    #[inline]
    pub(super) fn row<const N: usize>(&mut self) -> Result<[u64; N], String> {
        let mut row = [0; N];
        row.iter_mut().try_for_each(|cell| self.next().map(|number| *cell = number))?;
        Ok(row)
    }
}

pub(super) fn each_row<const N: usize>(
    text: &str,
    mut add: impl FnMut([u64; N]) -> Result<(), String>,
) -> Result<(), String> {
    let mut numbers = Numbers::of(text);
    while numbers.has_more() {
        add(numbers.row()?)?;
    }
    Ok(())
}

#[test]
fn numbers_are_read_back_and_bad_data_is_refused() {
    assert_eq!(Numbers::of("AfgBhgB").row(), Ok([0, 31, 32, 1025]));
    assert_eq!(Numbers::of("////////////P").next(), Ok(u64::MAX));
    assert!(["g", "!", &"/".repeat(14)].iter().all(|text| Numbers::of(text).next().is_err()));
}
