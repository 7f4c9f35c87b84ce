//! Casts between times, dates and text, `date_trunc` and `date_bin`, all by the wall clock of the time's zone.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, IntervalUnit, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use chrono::{Datelike, FixedOffset, NaiveDate, Offset, Utc};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, exec_err, internal_err, plan_err};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    create_udf,
};

use super::unknown;
use super::zone::{DAY, SECOND, Zone};

const DATE_BYTES: usize = "2026-03-08".len();
const HOUR: i64 = 3600 * SECOND;
/// 5 January 1970, where weeks start.
const MONDAY: i64 = 4 * DAY;

const UNITS: [(&str, Stride); 10] = [
    ("microsecond", Stride::Micros(1)),
    ("millisecond", Stride::Micros(1000)),
    ("second", Stride::Micros(SECOND)),
    ("minute", Stride::Micros(60 * SECOND)),
    ("hour", Stride::Micros(HOUR)),
    ("day", Stride::Micros(DAY)),
    ("week", Stride::Micros(7 * DAY)),
    ("month", Stride::Months(1)),
    ("quarter", Stride::Months(3)),
    ("year", Stride::Months(12)),
];

pub fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, Some(_)))
}

pub fn zone_of(data_type: &DataType) -> Result<Zone> {
    match data_type {
        DataType::Timestamp(_, Some(name)) => Ok(Zone::named(name)?),
        other => internal_err!("{other} has no time zone"),
    }
}

/// The function that stands in for a cast which Arrow does slowly, or not at all where the clocks change.
pub fn conversion(from: &DataType, to: &DataType, is_lenient: bool) -> Option<ScalarUDF> {
    use DataType::{Date32, Timestamp, Utf8, Utf8View};
    let to_time = is_time(to) && (from.is_numeric() || matches!(from, Date32 | Utf8 | Utf8View | Timestamp(_, None)));
    (to_time || (is_time(from) && *to == Date32))
        .then(|| Conversion { to: to.clone(), is_lenient, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Conversion {
    to: DataType,
    /// What is no time becomes null, as in `try_cast`.
    is_lenient: bool,
    signature: Signature,
}

impl Conversion {
    fn to_times(&self, values: &ArrayRef) -> Result<TimestampMicrosecondArray> {
        let zone = zone_of(&self.to)?;
        let settle =
            |time: Option<Result<i64>>| time.transpose().or_else(|error| self.is_lenient.then_some(None).ok_or(error));
        match values.data_type() {
            DataType::Date32 => {
                let time = |day: i32| match i64::from(day).abs() < i64::MAX / DAY {
                    true => Ok(zone.day_start(day)),
                    false => exec_err!("a date {day} days from 1970 is out of range for a time"),
                };
                values.as_primitive::<Date32Type>().iter().map(|day| settle(day.map(time))).collect()
            }
            DataType::Timestamp(..) => Ok(cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?
                .as_primitive::<TimestampMicrosecondType>()
                .unary(|wall| zone.read(wall))),
            seconds if seconds.is_numeric() => {
                let micros = cast(values, &DataType::Decimal128(38, 6))?;
                let time = |row, micros: Option<i128>| match micros.map(i64::try_from) {
                    Some(Ok(time)) => Ok(time),
                    _ => exec_err!("{} seconds since 1970 is out of range", array_value_to_string(values, row)?),
                };
                let rows = micros.as_primitive::<Decimal128Type>().iter().enumerate();
                rows.map(|(row, micros)| settle(values.is_valid(row).then(|| time(row, micros)))).collect()
            }
            _ => {
                let texts = cast(values, &DataType::Utf8)?;
                texts
                    .as_string::<i32>()
                    .iter()
                    .map(|text| settle(text.map(|text| Ok(parse_time(text, &zone)?))))
                    .collect()
            }
        }
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        match self.to {
            DataType::Date32 => "local_date",
            _ if self.is_lenient => "try_local_time",
            _ => "local_time",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        map_values(&call.args[0], |values| {
            if self.to != DataType::Date32 {
                return Ok(Arc::new(self.to_times(values)?.with_data_type(self.to.clone())));
            }
            let days = zone_of(values.data_type())?.days(values.as_primitive::<TimestampMicrosecondType>().values());
            Ok(Arc::new(Date32Array::new(days.into(), values.nulls().cloned())))
        })
    }

    /// A constant that is no time is an error of the SQL, and not of each row.
    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let [Expr::Literal(text @ ScalarValue::Utf8(_), _)] = args.as_slice() {
            self.to_times(&text.to_array()?)?;
        }
        Ok(ExprSimplifyResult::Original(args))
    }

    /// Turns a comparison of a time's date into a range of times, which a scan can use.
    fn preimage(&self, args: &[Expr], date: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        let (Expr::Literal(ScalarValue::Date32(Some(day)), _), DataType::Timestamp(_, Some(name))) =
            (date, context.get_data_type(&args[0])?)
        else {
            return Ok(PreimageResult::None);
        };
        let (zone, days) = (Zone::named(&name)?, [*day, day.saturating_add(1)]);
        if days.iter().any(|&day| zone.begins_twice(day)) {
            return Ok(PreimageResult::None);
        }
        let [start, end] =
            days.map(|day| ScalarValue::TimestampMicrosecond(Some(zone.day_start(day)), Some(name.clone())));
        Ok(PreimageResult::Range { expr: args[0].clone(), interval: Box::new(Interval::try_new(start, end)?) })
    }
}

pub fn map_values(values: &ColumnarValue, map: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ColumnarValue> {
    Ok(match values {
        ColumnarValue::Array(values) => ColumnarValue::Array(map(values)?),
        ColumnarValue::Scalar(value) => {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&map(&value.to_array()?)?, 0)?)
        }
    })
}

/// Whether it is text that may hold more than a date.
pub fn may_have_clock(value: &Expr, schema: &DFSchema) -> bool {
    let is_short =
        value.as_literal().and_then(ScalarValue::try_as_str).flatten().is_some_and(|text| text.len() <= DATE_BYTES);
    !is_short && matches!(value.get_type(schema), Ok(DataType::Utf8 | DataType::Utf8View))
}

/// The date of a time as it is written. Arrow would give the date in UTC.
pub fn without_clock(text: Expr) -> Expr {
    let cut = |texts: &ArrayRef| -> Result<ArrayRef> {
        let dates = texts.as_string::<i32>().iter().map(|text| match text?.split_at_checked(DATE_BYTES) {
            Some((date, clock)) if clock.starts_with(['T', 't', ' ']) && clock.contains(':') => Some(date),
            _ => text,
        });
        Ok(Arc::new(dates.collect::<StringArray>()))
    };
    let function = Arc::new(move |values: &[_]| map_values(&values[0], cut));
    create_udf("without_clock", vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, function)
        .call(vec![Expr::Cast(Cast::new(text.into(), DataType::Utf8))])
}

/// The instant that SQL reads text as.
pub fn parse_time(text: &str, zone: &Zone) -> Result<i64, ArrowError> {
    // Arrow insists on seconds.
    let text = match text.split_at_checked("2000-01-01 00:00".len()) {
        Some((minutes, rest)) if minutes.as_bytes()[13] == b':' && !rest.starts_with(':') => {
            format!("{minutes}:00{rest}").into()
        }
        _ => Cow::Borrowed(text),
    };
    let read_at = |offset: FixedOffset| string_to_datetime(&offset, &text).map(|time| time.timestamp_micros());
    let in_utc = read_at(Utc.fix())?;
    // Text with an offset of its own reads the same at any other.
    let has_offset = FixedOffset::east_opt(3600).map(read_at).transpose()? == Some(in_utc);
    Ok(if has_offset { in_utc } else { zone.read(in_utc) })
}

/// `date_trunc(unit, time)` and `date_bin(interval, time [, origin])`.
pub fn binning_functions(time_type: &DataType) -> [ScalarUDF; 2] {
    let interval = DataType::Interval(IntervalUnit::MonthDayNano);
    [(DataType::Utf8, vec!["datetrunc".to_owned()]), (interval, Vec::new())].map(|(stride_type, aliases)| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Binning { stride_type, time_type: time_type.clone(), aliases, signature }.into()
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Binning {
    stride_type: DataType,
    time_type: DataType,
    aliases: Vec<String>,
    signature: Signature,
}

#[derive(Clone, Copy, PartialEq)]
enum Stride {
    Micros(i64),
    Months(i32),
}

impl Stride {
    fn new(value: &ScalarValue) -> Result<Self> {
        match value {
            ScalarValue::Utf8(Some(unit)) => {
                let found = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_end_matches(['s', 'S'])));
                let missing = || exec_datafusion_err!("{}", unknown("unit", unit, UNITS.map(|(name, _)| name)));
                found.map(|&(_, stride)| stride).ok_or_else(missing)
            }
            ScalarValue::IntervalMonthDayNano(Some(interval)) => {
                let days = i64::from(interval.days).saturating_mul(DAY);
                match (interval.months, days.saturating_add(interval.nanoseconds / 1000)) {
                    (0, micros @ 1..) => Ok(Self::Micros(micros)),
                    (months @ 1.., 0) => Ok(Self::Months(months)),
                    _ => exec_err!("`date_bin` needs a positive interval, either of months or of days and less"),
                }
            }
            _ => exec_err!("the unit or interval of a time's bin cannot be null"),
        }
    }

    /// The start of the bin of `wall`, where one bin starts at `origin`; `None` when out of range.
    fn floor(self, wall: i64, origin: i64) -> Option<i64> {
        let months = match self {
            Self::Micros(micros) => return wall.checked_sub(wall.checked_sub(origin)?.rem_euclid(micros)),
            Self::Months(months) => months,
        };
        let month_of = |wall: i64| {
            NaiveDate::from_epoch_days(wall.div_euclid(DAY) as i32).map(|date| date.year() * 12 + date.month0() as i32)
        };
        let start_of = |month: i32| {
            let first = NaiveDate::from_ymd_opt(month.div_euclid(12), month.rem_euclid(12) as u32 + 1, 1)?;
            Some(i64::from(first.to_epoch_days()) * DAY)
        };
        let origin_month = month_of(origin)?;
        let into_month = origin - start_of(origin_month)?;
        let month = month_of(wall.checked_sub(into_month)?)?;
        Some(start_of(month.checked_sub((month - origin_month).rem_euclid(months))?)? + into_month)
    }

    fn bin(self, times: &TimestampMicrosecondArray, zone: &Zone, origin: i64) -> Result<TimestampMicrosecondArray> {
        // Up to an hour, a bin keeps its instant's offset, so that the two hours with one name stay apart.
        let short = if let Self::Micros(micros @ ..=HOUR) = self { micros } else { 0 };
        let mut wall_clock = zone.wall_clock();
        let mut last_start = None;
        let mut starts = Vec::with_capacity(times.len());
        // The last short bin on the wall clock, which saves the division for most rows.
        let mut last_bin = 0..0;
        for (row, &instant) in times.values().iter().enumerate() {
            let wall = wall_clock(instant);
            if !last_bin.contains(&wall) {
                match self.floor(wall, origin) {
                    Some(floor) => last_bin = floor..floor.saturating_add(short),
                    None if times.is_null(row) => {}
                    None => return exec_err!("the time {instant} is out of range"),
                }
            }
            starts.push(match last_start {
                _ if short > 0 => instant.saturating_sub(wall.saturating_sub(last_bin.start)),
                Some((floor, start)) if floor == last_bin.start => start,
                _ => last_start.insert((last_bin.start, zone.instant(last_bin.start))).1,
            });
        }
        Ok(TimestampMicrosecondArray::new(starts.into(), times.nulls().cloned()))
    }
}

impl ScalarUDFImpl for Binning {
    fn name(&self) -> &str {
        if self.stride_type == DataType::Utf8 { "date_trunc" } else { "date_bin" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let most = if self.stride_type == DataType::Utf8 { 2 } else { 3 };
        if !(2..=most).contains(&arguments.len()) || arguments.iter().any(DataType::is_numeric) {
            return plan_err!("write date_trunc('hour', time) or date_bin(interval '5 minutes', time)");
        }
        let times = arguments[1..].iter().map(|argument| match argument {
            DataType::Timestamp(_, zone @ Some(_)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            _ => self.time_type.clone(),
        });
        Ok(std::iter::once(self.stride_type.clone()).chain(times).collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[1].clone())
    }

    /// A wrong unit is an error of the SQL, and not of each row.
    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let Some(stride) = args[0].as_literal() {
            Stride::new(stride)?;
        }
        if args[0].any_column_refs() || args.get(2).is_some_and(Expr::any_column_refs) {
            return plan_err!("only the time in `{}` can differ from row to row", self.name());
        }
        Ok(ExprSimplifyResult::Original(args))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let zone = zone_of(call.return_type())?;
        let ColumnarValue::Scalar(stride) = &call.args[0] else { return exec_err!("the unit must be a constant") };
        let stride = Stride::new(stride)?;
        let origin = match call.args.get(2) {
            None if matches!(stride, Stride::Micros(micros) if micros % (7 * DAY) == 0) => MONDAY,
            None => 0,
            Some(ColumnarValue::Scalar(ScalarValue::TimestampMicrosecond(Some(origin), _))) => zone.wall(*origin),
            Some(_) => return exec_err!("the origin of `date_bin` must be a constant time"),
        };
        map_values(&call.args[1], |times| {
            Ok(Arc::new(stride.bin(times.as_primitive(), &zone, origin)?.with_data_type(times.data_type().clone())))
        })
    }
}
