//! The results as a Markdown table and an SVG plot.

use std::time::Duration;

use super::{Heat, Peer};

const WIDTH: usize = 720;
const LINE: usize = 22;
const BARS_START: f64 = 104.0;
const LONGEST_BAR: f64 = 520.0;

fn short(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds @ 0.01.. => format!("{:.0} ms", 1000.0 * seconds),
        seconds => format!("{:.2} ms", 1000.0 * seconds),
    }
}

pub fn table(heats: &[Heat], peers: &[Peer]) -> String {
    let names: String = peers.iter().map(|peer| format!(" {peer:?} |")).collect();
    let mut table =
        format!("| work | trueup |{names} times the fastest peer's speed |\n|{}\n", " --- |".repeat(peers.len() + 3));
    for heat in heats {
        let time = |peer| heat.theirs.iter().find(|(other, _)| other == peer).map(|(_, took)| short(*took));
        let times: String = peers.iter().map(|peer| format!(" {} |", time(peer).unwrap_or_default())).collect();
        table += &format!("| {} | {} |{times} {:.1} |\n", heat.work, short(heat.ours), heat.lead());
    }
    table
}

/// A group of bars for each work, on a scale of its own.
pub fn plot(heats: &[Heat]) -> String {
    let (mut shapes, mut y) = (Vec::new(), 6);
    for heat in heats {
        y += LINE;
        shapes.push(format!(r#"<text x="16" y="{y}" font-weight="bold">{}</text>"#, heat.work));
        let theirs = heat.theirs.iter().map(|(peer, took)| (format!("{peer:?}"), *took, "#a3abb5"));
        let bars: Vec<_> = [("trueup".to_owned(), heat.ours, "#1f6feb")].into_iter().chain(theirs).collect();
        let longest = bars.iter().map(|(_, took, _)| *took).max().unwrap_or(heat.ours);
        for (name, took, colour) in bars {
            y += LINE;
            let length = LONGEST_BAR * took.div_duration_f64(longest);
            shapes.extend([
                format!(r#"<text x="16" y="{y}">{name}</text>"#),
                format!(r#"<rect x="{BARS_START}" y="{}" width="{length:.1}" height="16" fill="{colour}"/>"#, y - 13),
                format!(r#"<text x="{:.1}" y="{y}">{}</text>"#, BARS_START + length + 8.0, short(took)),
            ]);
        }
        y += LINE / 2;
    }
    let (shapes, height) = (shapes.join("\n"), y + 2 * LINE);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="14">
<title>The time of trueup and of its peers for each work</title>
<rect width="100%" height="100%" fill="white"/>
{shapes}
<text x="16" y="{}" fill="#57606a">Shorter is faster. Each work has a scale of its own.</text>
</svg>
"##,
        y + LINE
    )
}
