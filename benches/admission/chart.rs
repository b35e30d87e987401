//! Peak rates as bars, in SVG.

use quick_xml::escape::escape;

use crate::subject::Subject;

const ROW: usize = 26;
const LABEL_WIDTH: f64 = 240.0;
const BAR_WIDTH: f64 = 420.0;

pub struct Panel {
    title: String,
    /// A name, a rate, and whether tollgate has a part in it.
    bars: Vec<(String, f64, bool)>,
}

impl Panel {
    pub fn new<'a>(unit: &str, subjects: impl IntoIterator<Item = &'a Subject>) -> Self {
        let subjects: Vec<_> = subjects.into_iter().collect();
        let bars = subjects.iter().map(|it| (it.name.clone(), it.rate(), !it.ours.is_empty())).collect();
        Self { title: format!("{unit}: {}", subjects[subjects.len() - 1].policies), bars }
    }
}

pub fn svg(panels: &[Panel]) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for Panel { title, bars } in panels {
        y += ROW + 4;
        body += &format!("<text x=\"16\" y=\"{y}\" font-weight=\"bold\">{}</text>\n", escape(title));
        let most = bars.iter().map(|(_, rate, _)| *rate).fold(1.0, f64::max);
        for (name, rate, is_ours) in bars {
            y += ROW;
            let (width, colour) = (BAR_WIDTH * rate / most, if *is_ours { "#0b6bcb" } else { "#9aa4ae" });
            body += &format!(
                "<text x=\"16\" y=\"{y}\">{}</text><rect x=\"{LABEL_WIDTH}\" y=\"{}\" width=\"{width:.1}\" height=\"18\" \
                 fill=\"{colour}\"/><text x=\"{:.1}\" y=\"{y}\">{rate:.0}</text>\n",
                escape(name),
                y - 14,
                LABEL_WIDTH + width + 8.0,
            );
        }
        y += 8;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"730\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\" \
         fill=\"#1f2328\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n",
        y + 12
    )
}
