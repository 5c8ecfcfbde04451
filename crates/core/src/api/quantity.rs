//! Kubernetes quantities, such as `250m` and `1.5Gi`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// An amount in thousandths, rounded up as Kubernetes rounds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(pub i128);

pub type Resources = BTreeMap<String, Quantity>;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Kubernetes caps amounts here. It also leaves room to multiply by any replica count.
const LARGEST: i128 = i64::MAX as i128 * 1000;

impl Quantity {
    pub const MAX: Self = Self(LARGEST);

    pub const fn units(units: i64) -> Self {
        Self(units as i128 * 1000)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix_start = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (digits, suffix) = unsigned.split_at(suffix_start);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        // The amount in thousandths is `mantissa` times ten to the power of `exponent`.
        let mut mantissa: i128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
        if let Some(power) = BINARY.iter().position(|unit| *unit == suffix) {
            mantissa = mantissa.saturating_mul(1 << (10 * (power + 1)));
        } else if let Some(power) = DECIMAL.iter().position(|unit| *unit == suffix) {
            exponent += 3 * power as i32 - 9;
        } else {
            exponent += i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?);
        }
        let scale = 10_i128.saturating_pow(exponent.unsigned_abs());
        let milli = match exponent {
            0.. => mantissa.saturating_mul(scale),
            _ => mantissa / scale + i128::from(mantissa % scale > 0),
        };
        Some(Self(milli.min(LARGEST) * if text.starts_with('-') { -1 } else { 1 }))
    }

    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// The canonical text, with binary suffixes only if `binary` and the amount allows.
    pub fn format(self, binary: bool) -> String {
        if self.0 % 1000 != 0 {
            return format!("{}m", self.0);
        }
        let mut units = self.0 / 1000;
        let (base, suffixes) = if binary { (1024, &BINARY[..]) } else { (1000, &DECIMAL[4..]) };
        let mut suffix = "";
        for next in suffixes {
            if units == 0 || units % base != 0 {
                break;
            }
            units /= base;
            suffix = next;
        }
        format!("{units}{suffix}")
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = self.format(true);
        let decimal = self.format(false);
        f.write_str(if binary.ends_with('i') && binary.len() <= decimal.len() + 1 { &binary } else { &decimal })
    }
}

impl schemars::JsonSchema for Quantity {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "number"]})
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        Self::from_json(&value)
            .ok_or_else(|| de::Error::custom(format!("{value} is not a quantity such as 250m or 2Gi")))
    }
}

pub fn amount(resources: &Resources, name: &str) -> i128 {
    resources.get(name).map_or(0, |quantity| quantity.0)
}

/// Adds `times` copies of `each` to `total`. A negative `times` subtracts.
pub fn add_times(total: &mut Resources, each: &Resources, times: i128) {
    for (name, quantity) in each {
        let slot = total.entry(name.clone()).or_default();
        slot.0 = slot.0.saturating_add(quantity.0.saturating_mul(times));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_notation() {
        let cases = [("250m", 250), ("1.5", 1500), ("2Ki", 2_048_000), ("1e3", 1_000_000), (".5k", 500_000), ("1n", 1)];
        for (text, milli) in cases {
            assert_eq!(Quantity::parse(text), Some(Quantity(milli)), "{text}");
        }
        assert_eq!(Quantity::parse("1e999"), Some(Quantity::MAX));
        for text in ["", "m", "1K", "1.2.3", "1 Gi", "--1"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    #[test]
    fn printing_then_parsing_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let quantity = Quantity(random.i128(0..100_000) * [1, 1000, 1024 * 1000, 1_000_000_000][random.usize(..4)]);
            assert_eq!(Quantity::parse(&quantity.to_string()), Some(quantity));
        }
        assert_eq!(Quantity::parse("65536Mi").unwrap().to_string(), "64Gi");
    }
}
