//! A line in the common or the combined format of Apache and nginx.

use memchr::{memchr, memchr2};

use super::choice::Request;
use crate::web::address;

pub struct AccessLine<'a> {
    address: &'a str,
    user: &'a str,
    time: &'a str,
    /// From the quoted request line on.
    rest: &'a str,
}

impl<'a> AccessLine<'a> {
    pub fn read(line: &'a str) -> Option<Self> {
        let open = memchr(b'[', line.as_bytes().get(1..)?)? + 1;
        let close = open + memchr(b']', &line.as_bytes()[open..])?;
        let mut words = line[..open].split_ascii_whitespace();
        let (mut address, mut identity) = (words.next()?, words.next()?);
        // Debian's Apache starts a line with the site, and some a list of forwarded addresses.
        if identity != "-" && !address.ends_with(',') && address::parse(identity).is_some() {
            (address, identity) = (identity, words.next()?);
        }
        let user = words.next_back().unwrap_or(identity);
        let (time, rest) = (&line[open + 1..close], &line[close + 1..]);
        let address = address.trim_end_matches(',');
        (rest.trim_start().starts_with('"')).then_some(Self {
            address,
            user,
            time,
            rest,
        })
    }

    /// The request line, the referrer, the user agent, and in nginx's sample `X-Forwarded-For`.
    fn quoted(&self, wanted: usize) -> Option<&'a str> {
        let (bytes, mut at) = (self.rest.as_bytes(), 0);
        for number in 0..=wanted {
            let start = at + memchr(b'"', bytes.get(at..)?)? + 1;
            at = start;
            loop {
                at += memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                match bytes[at - 1] {
                    b'"' if number == wanted => return self.rest.get(start..at - 1),
                    b'"' => break,
                    _ => at += 1,
                }
            }
        }
        None
    }
}

impl Request for AccessLine<'_> {
    fn time(&self) -> Option<&str> {
        Some(self.time)
    }

    fn address(&self) -> Option<&str> {
        Some(self.address)
    }

    fn target(&self) -> Option<&str> {
        self.quoted(0)
    }

    fn field(&self, name: &str) -> Option<&str> {
        match name {
            "user" => Some(self.user),
            "referer" | "referrer" => self.quoted(1),
            "useragent" => self.quoted(2),
            "xforwardedfor" => self.quoted(3),
            _ => None,
        }
    }
}
