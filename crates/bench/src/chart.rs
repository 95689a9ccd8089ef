//! The chart: a panel for each backend, a group of bars for each workload.

use crate::plan::Contender;
use crate::row::Row;
use crate::targets::{self, Measure};

const PANEL_WIDTH: usize = 480;
const LABEL_WIDTH: usize = 120;
const LONGEST_BAR: f64 = 280.0;
const LINE: usize = 15;

/// It shows the rows in which fencelock's speed has a target. The rest are left to the tables.
pub(crate) fn draw(rows: &[Row]) -> String {
    let is_judged = |row: &&Row| {
        let mut targets = targets::of(row.backend, row.workload).into_iter();
        targets.any(|target| matches!(target.0, Measure::Speed(Contender::Fencelock, _)))
    };
    let rows: Vec<_> = rows.iter().filter(is_judged).collect();
    let backends: Vec<_> = rows.chunk_by(|a, b| a.backend == b.backend).collect();
    let (mut body, mut height) = (String::new(), 2 * LINE);
    for pair in backends.chunks(2) {
        let top = height;
        for (column, rows) in pair.iter().enumerate() {
            let (marks, lines) = panel(rows);
            let left = 16 + column * PANEL_WIDTH;
            body += &format!("<g transform=\"translate({left} {top})\">\n{marks}</g>\n");
            height = height.max(top + lines * LINE);
        }
    }
    let width = PANEL_WIDTH * backends.len().clamp(1, 2);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"11\" fill=\"#222\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"16\" y=\"20\">Cycles a second; longer is better. Each group has its own scale.\
         </text>\n{body}</svg>\n"
    )
}

/// The marks of one backend, and how many lines they take.
fn panel(rows: &[&Row]) -> (String, usize) {
    let backend = rows[0].backend;
    let mut marks =
        format!("<text y=\"{LINE}\" font-size=\"15\" font-weight=\"bold\">{backend}</text>\n");
    let mut line = 2;
    for row in rows {
        let (y, title) = (line * LINE + 6, row.title());
        marks += &format!("<text y=\"{y}\" font-weight=\"bold\">{title}</text>\n");
        let bars: Vec<_> = (row.figures.iter())
            .filter(|it| {
                !matches!(
                    it.contender,
                    Contender::Floor | Contender::Python | Contender::RedisPy
                )
            })
            .map(|figures| (figures.contender, figures.speed().value))
            .collect();
        let fastest = bars.iter().map(|bar| bar.1).fold(1.0, f64::max);
        for (contender, speed) in bars {
            line += 1;
            let (y, length) = (line * LINE + 6, LONGEST_BAR * speed / fastest);
            let colour = match contender {
                Contender::Fencelock => "#1f6fc5",
                _ => "#b4b9c0",
            };
            let (top, end) = (y - 10, LABEL_WIDTH as f64 + length + 5.0);
            marks += &format!(
                "<text x=\"8\" y=\"{y}\">{contender}</text>\
                 <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{length:.0}\" height=\"12\" \
                 fill=\"{colour}\"/><text x=\"{end:.0}\" y=\"{y}\">{speed:.0}</text>\n"
            );
        }
        line += 1;
    }
    (marks, line + 1)
}
