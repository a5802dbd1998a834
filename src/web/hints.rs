//! What an answer's headers say of its server's limits. Malformed ones count as absent.

use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use memchr::{memchr_iter, memchr2_iter};
use smallvec::SmallVec;

use crate::algorithm::Reading;

const LONGEST_FIELD: usize = 4096;
const MOST_FIELDS: usize = 64;
/// No wait is 31 years long, so a larger number is a time since the epoch.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLISECONDS: f64 = 1e12;
/// `Date` is rounded down to a second, and takes a moment to arrive.
const DATE_LAG_SECONDS: f64 = 2.0;
/// An empty bucket of tokens is left alone until it holds this share, as a guess at one request.
const TOKENS_A_REQUEST: f64 = 0.02;

/// The headers that may be hints, in lower case.
#[derive(Default)]
pub struct Fields {
    text: SmallVec<u8, 256>,
    /// Where each name starts, where its value does, and where that ends.
    spans: SmallVec<[usize; 3], 8>,
}

/// Times are seconds from now.
#[derive(Default, Debug, PartialEq)]
pub struct Hints {
    /// How long the server says to stay away, in so many words or with a quota that is spent.
    pub pause: Option<f64>,
    /// Whether `requests` says the same.
    pub is_pause_in_reading: bool,
    /// The quotas with the least left.
    pub requests: Option<Reading>,
    pub tokens: Option<Reading>,
}

fn number(text: &str) -> Option<f64> {
    let is_digits = |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit());
    let is_plain = text.splitn(2, '.').all(is_digits);
    is_plain.then(|| text.parse().ok())?
}

/// As Go writes one: `1h6m0.5s`.
fn duration(mut text: &str) -> Option<f64> {
    let units = [
        ("ms", 0.001),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("d", 86_400.0),
    ];
    let mut sum = None;
    while !text.is_empty() {
        let (amount, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let (unit, seconds) = units.iter().find(|it| rest.starts_with(it.0))?;
        *sum.get_or_insert(0.0) += number(amount)? * seconds;
        text = &rest[unit.len()..];
    }
    sum
}

/// An HTTP date in any of its three forms, or an RFC 3339 time, as Unix time.
fn moment(text: &str) -> Option<f64> {
    let in_utc = |time: civil::DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let obsolete = |format| in_utc(strtime::parse(format, text).ok()?.to_datetime().ok()?);
    let time: Timestamp = if text.as_bytes().get(4) == Some(&b'-') {
        text.parse().ok().or_else(|| in_utc(text.parse().ok()?))
    } else {
        let usual = rfc2822::DateTimeParser::new().relaxed_weekday(true);
        (usual.parse_timestamp(text).ok())
            .or_else(|| obsolete("%A, %d-%b-%y %T gmt"))
            .or_else(|| obsolete("%a %b %e %T %Y"))
    }?;
    Some(time.as_duration().as_secs_f64())
}

/// What comes before and after `word` in a name such as `x-ratelimit-remaining-tokens`.
fn around<'a>(name: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let ends = memchr_iter(b'-', name.as_bytes()).map(|dash| dash + 1);
    let (mut is_quota, mut words) = (false, ends.map(|end| name.split_at(end)));
    words.find_map(|(before, rest)| {
        is_quota |= before.ends_with("ratelimit-") || before.ends_with("rate-limit-");
        Some((before, rest.strip_prefix(word).filter(|_| is_quota)?))
    })
}

impl Fields {
    #[inline]
    pub fn is_hint(name: &[u8]) -> bool {
        let is = |name: &[u8], word: &str| name.eq_ignore_ascii_case(word.as_bytes());
        let has_limit_at = |at: usize| name.get(at..at + 5).is_some_and(|it| is(it, "limit"));
        is(name, "date")
            || is(name, "age")
            || is(name, "retry-after")
            || is(name, "retry-after-ms")
            || name.len() >= "ratelimit".len() && memchr2_iter(b'l', b'L', name).any(has_limit_at)
    }

    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        let (start, value) = (self.text.len(), value.trim_ascii());
        if name.len() + value.len() <= LONGEST_FIELD && self.spans.len() < MOST_FIELDS {
            self.text.extend_from_slice_copy(name);
            self.text.extend_from_slice_copy(value);
            (self.spans).push([start, start + name.len(), self.text.len()]);
        }
    }

    /// `now` is Unix time.
    pub fn hints(&mut self, status: u16, now: impl Fn() -> f64) -> Hints {
        for byte in &mut self.text {
            *byte = if byte.is_ascii() {
                byte.to_ascii_lowercase()
            } else {
                b'?'
            };
        }
        let text = str::from_utf8(&self.text).unwrap_or_default();
        let pair =
            |[start, middle, end]: &[usize; 3]| (&text[*start..*middle], &text[*middle..*end]);
        let pairs: SmallVec<_, 8> = self.spans.iter().map(pair).collect();
        Reader { pairs: &pairs, now }.hints(status)
    }
}

struct Reader<'a, Now> {
    pairs: &'a [(&'a str, &'a str)],
    now: Now,
}

impl<Now: Fn() -> f64> Reader<'_, Now> {
    /// The field whose name is those pieces. Lines that differ make it malformed.
    fn get(&self, name: &[&str]) -> Option<&str> {
        let length: usize = name.iter().map(|it| it.len()).sum();
        let is_it =
            |own: &str| (name.iter().try_fold(own, |rest, it| rest.strip_prefix(it))).is_some();
        let mut lines = (self.pairs.iter()).filter(|it| it.0.len() == length && is_it(it.0));
        let first = lines.next()?.1;
        lines.all(|it| it.1 == first).then_some(first)
    }

    /// The server's times are on its own clock.
    fn until(&self, time: f64) -> f64 {
        let now = (self.now)();
        let date = self.get(&["date"]).and_then(moment);
        time - date
            .filter(|it| !(0.0..DATE_LAG_SECONDS).contains(&(now - it)))
            .unwrap_or(now)
    }

    fn reset(&self, text: &str) -> Option<f64> {
        let wait = match number(text) {
            Some(millis @ EPOCH_MILLISECONDS..) => self.until(millis / 1000.0),
            Some(time @ EPOCH_SECONDS..) => self.until(time),
            Some(seconds) => seconds,
            None => duration(text).or_else(|| Some(self.until(moment(text)?)))?,
        };
        Some(wait.max(0.0))
    }

    fn retry_after(&self) -> Option<f64> {
        let millis = self.get(&["retry-after-ms"]).and_then(number);
        millis.map(|it| it / 1000.0).or_else(|| {
            let text = self.get(&["retry-after"])?;
            number(text).or_else(|| Some(self.until(moment(text)?).max(0.0)))
        })
    }

    /// Vendors name a quota's headers alike, but for "remaining", "limit" and "reset".
    fn quota(&self, name: &str) -> Option<Reading> {
        let (before, after) = around(name, "remaining")?;
        let limit = self.get(&[before, "limit", after]).unwrap_or_default();
        let left = self.get(&[name])?;
        // A limit of -1 says that there is none.
        let left = match left.strip_prefix('-') {
            Some(debt) => number(debt)
                .filter(|_| !limit.starts_with('-'))
                .map(|_| 0.0),
            None => number(left),
        }?;
        let reset = (self.get(&[before, "reset", after, "-after"]))
            .or_else(|| self.get(&[before, "reset", after]));
        let size = limit.split([',', ';']).next().and_then(number);
        let size = size.filter(|it| (1.0..1e15).contains(it));
        Some(Reading {
            left: left.min(1e15),
            size,
            reset: self.reset(reset?)?,
            // OpenAI's and Anthropic's are the ones that say what they count.
            is_bucket: size.is_some() && (name.contains("-requests") || name.contains("-tokens")),
        })
    }

    /// The IETF field: `"burst";r=0;t=30`, `;a=0;w=30` or `remaining=0, reset=30`.
    fn draft_quotas(field: &str, mut each: impl FnMut(Reading)) {
        let (mut is_quoted, mut is_escaped) = (false, false);
        let unquoted = field.chars().filter(|it| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = is_quoted && !was_escaped && *it == '\\';
            is_quoted ^= !was_escaped && *it == '"';
            !is_quoted && *it != '"'
        });
        let field: String = unquoted.collect();
        let mut read = |items: &str, separator: char, [left, reset]: [&str; 2]| {
            let get = |name: &str| {
                let mut pairs = items
                    .split(separator)
                    .filter_map(|it| it.trim().split_once('='));
                number(pairs.find(|it| it.0 == name)?.1)
            };
            if let Some((left, reset)) = get(left).zip(get(reset)) {
                let size = get("limit").filter(|it| *it < 1e15);
                each(Reading {
                    left: left.min(1e15),
                    size,
                    reset,
                    is_bucket: false,
                });
            }
        };
        read(&field, ',', ["remaining", "reset"]);
        for quota in field.split(',') {
            read(quota, ';', ["r", "t"]);
            read(quota, ';', ["a", "w"]);
        }
    }

    fn lone_reset(&self, (name, value): (&str, &str)) -> Option<f64> {
        let (before, after) = around(name, "reset")?;
        let remaining = self.get(&[before, "remaining", after.trim_end_matches("-after")]);
        remaining.is_none().then(|| self.reset(value))?
    }

    fn hints(&self, status: u16) -> Hints {
        let mut hints = Hints::default();
        // A cached quota is out of date.
        let is_fresh = self
            .get(&["age"])
            .and_then(number)
            .is_none_or(|it| it == 0.0);
        for (name, value) in self.pairs.iter().filter(|_| is_fresh) {
            if *name == "ratelimit" {
                Self::draft_quotas(value, |it| hints.note(it, name));
            } else if let Some(reading) = self.quota(name) {
                hints.note(reading, name);
            }
        }
        // GitHub refuses with 403.
        if let Some(wait) = matches!(status, 403 | 429 | 503)
            .then(|| self.retry_after())
            .flatten()
        {
            (hints.pause, hints.is_pause_in_reading) = (Some(wait), false);
        } else if status == 429 && is_fresh && hints.pause.is_none() {
            let resets = self.pairs.iter().filter_map(|it| self.lone_reset(*it));
            hints.pause = resets.reduce(f64::min);
        }
        hints
    }
}

impl Hints {
    fn note(&mut self, reading: Reading, name: &str) {
        let counts_tokens = name.ends_with("tokens") || name.ends_with("tokens-remaining");
        let share = match reading.size.filter(|_| reading.is_bucket) {
            Some(_) if counts_tokens => TOKENS_A_REQUEST,
            Some(size) => 1.0 / size,
            None => 1.0,
        };
        if reading.left == 0.0 && Some(reading.reset * share) > self.pause {
            (self.pause, self.is_pause_in_reading) = (Some(reading.reset * share), !counts_tokens);
        }
        let least = match counts_tokens {
            // An estimate is of input and output together.
            true if name.contains("output") => return,
            true => &mut self.tokens,
            false => &mut self.requests,
        };
        if least.is_none_or(|it| (reading.left, it.reset) < (it.left, reading.reset)) {
            *least = Some(reading);
        }
    }
}
