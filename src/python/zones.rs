//! A quota's arguments as a calendar.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arguments::wrong_type;
use super::labels::mark_of;
use crate::algorithm::{Calendar, Period, Zone};

/// `tz` is an IANA name, an offset such as "+05:30", or the bytes of a TZif file.
fn zone_of(tz: &Bound<'_, PyAny>) -> PyResult<&'static Zone> {
    static KNOWN: LazyLock<Mutex<HashMap<String, &Zone>>> = LazyLock::new(Mutex::default);
    let (text, rules) = if let Ok(data) = tz.cast::<PyBytes>() {
        let data = data.as_bytes();
        (
            format!("b'{:x}'", mark_of(data)),
            TimeZone::tzif("", data).ok(),
        )
    } else {
        let name = tz
            .extract::<&str>()
            .map_err(|_| wrong_type("tz", "a name or a tzinfo", tz))?;
        let name = name.trim().replace(' ', "_");
        // The system's data comes first, since it is kept up to date, but it may be partial.
        let rules = (TimeZone::get(&name)
            .or_else(|_| TimeZoneDatabase::bundled().get(&name))
            .ok())
        .filter(|it| !it.is_unknown())
        .or_else(|| offset_of(&name).map(TimeZone::fixed));
        let spelling = rules
            .as_ref()
            .and_then(TimeZone::iana_name)
            .unwrap_or(&name);
        (format!("'{spelling}'"), rules)
    };
    let expected = "an IANA name such as 'Europe/Paris', or an offset such as '+05:30'";
    let rules =
        rules.ok_or_else(|| PyValueError::new_err(format!("tz must be {expected}, not {text}")))?;
    let kept = |text: &String| {
        &*Box::leak(Box::new(Zone {
            rules,
            text: text.clone(),
        }))
    };
    Ok(KNOWN.lock().entry(text).or_insert_with_key(kept))
}

fn offset_of(text: &str) -> Option<Offset> {
    let signed = text.trim_start_matches(|it| "UTCutc".contains(it));
    jiff::fmt::strtime::parse("%:z", signed).ok()?.offset()
}

pub fn calendar_of(
    period: &Bound<'_, PyAny>,
    tz: &Bound<'_, PyAny>,
    anchor: &Bound<'_, PyAny>,
) -> PyResult<Calendar> {
    let expected = r#""day", "week", "month" or "year""#;
    let given = period
        .extract::<&str>()
        .map_err(|_| wrong_type("period", expected, period))?;
    let word = given.trim().to_lowercase().replace("dai", "day");
    let is_it =
        |(_, name): &(Period, &str)| matches!(word.strip_prefix(name), Some("" | "s" | "ly"));
    let (period, _) = (Period::ALL.into_iter().find(is_it)).ok_or_else(|| {
        PyValueError::new_err(format!("period must be {expected}, not {given:?}"))
    })?;
    let zone = zone_of(tz)?;
    let date = |text: &str| {
        if let Ok(moment) = text.trim().parse::<jiff::Timestamp>() {
            return Ok(zone.rules.to_datetime(moment).date());
        }
        let message = || format!("anchor must be a date, such as 2027-01-31, not {text:?}");
        text.trim()
            .parse::<Date>()
            .map_err(|_| PyValueError::new_err(message()))
    };
    let text = anchor
        .extract::<Option<&str>>()
        .map_err(|_| wrong_type("anchor", "a date", anchor))?;
    Ok(Calendar::new(period, zone, text.map(date).transpose()?))
}
