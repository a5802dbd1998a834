//! The time of a request, in nanoseconds since the Unix epoch. One with no zone is in UTC.

use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

/// Those that can be read in only one way. Apache's comes first.
const FORMATS: [&str; 10] = [
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
    "%a, %d %b %Y %H:%M:%S GMT",
];
/// From 1973 to 2200, in seconds. So a number's size says what its unit is.
const PLAUSIBLE: std::ops::Range<f64> = 1e8..7.3e9;

#[derive(Default)]
pub struct Times {
    pub format: Option<String>,
    /// Lines in a row mostly have one time.
    last: (String, Option<u64>),
}

fn in_format(format: &str, text: &str) -> Option<Timestamp> {
    let read = strtime::parse(format, text).ok()?;
    let offset = read.offset().unwrap_or(Offset::UTC);
    (read.to_timestamp().ok()).or_else(|| offset.to_timestamp(read.to_datetime().ok()?).ok())
}

fn in_iso_8601(text: &str) -> Option<Timestamp> {
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<civil::DateTime>().ok()?)
            .ok()
    };
    text.contains(':')
        .then(|| text.parse().ok().or_else(in_utc))?
}

fn since_epoch(text: &str) -> Option<Timestamp> {
    let is_plain = text
        .bytes()
        .all(|it| it.is_ascii_digit() || b".,".contains(&it));
    let number: f64 = text.replace(',', ".").parse().ok().filter(|_| is_plain)?;
    let seconds = [1.0, 1e3, 1e6, 1e9].map(|unit| number / unit);
    let seconds = seconds.into_iter().find(|it| PLAUSIBLE.contains(it))?;
    #[allow(clippy::cast_possible_truncation, reason = "it is in range")]
    Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()
}

impl Times {
    pub fn read(&mut self, text: &str) -> Result<u64, &'static str> {
        if self.last.0 != text {
            let time = (self
                .format
                .as_ref()
                .and_then(|format| in_format(format, text)))
            .or_else(|| since_epoch(text))
            .or_else(|| in_format(FORMATS[0], text))
            .or_else(|| in_iso_8601(text))
            .or_else(|| FORMATS.iter().find_map(|format| in_format(format, text)));
            let time = time.filter(|it| PLAUSIBLE.contains(&(it.as_second() as f64)));
            text.clone_into(&mut self.last.0);
            self.last.1 = time.and_then(|it| u64::try_from(it.as_nanosecond()).ok());
        }
        (self.last.1).ok_or("its time is ambiguous or in no known form, so give --time-format")
    }
}
