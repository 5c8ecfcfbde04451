//! Rendering a user's Handlebars template within limits. Handlebars has none for its stack, time or output.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail, ensure};
use handlebars::template::{Template, TemplateElement};
use handlebars::{Context, Handlebars, Helper, HelperDef, HelperResult, Output, RenderContext, RenderErrorReason};
use serde::Serialize;

const SIZE_LIMIT: usize = 64 << 10;
/// The parser recurses at each of these characters, so they are counted before it runs.
const BRACE_LIMIT: usize = 1000;
const BRACKET_LIMIT: usize = 200;
const DEPTH_LIMIT: usize = 20;
/// How often blocks may run. The longest table in a comment has 2,000 rows.
const STEP_LIMIT: usize = 300_000;
const OUTPUT_LIMIT: usize = 32 << 20;
const STEP_HELPER: &str = "flotilla_step";

pub fn render(mut engine: Handlebars, text: &str, values: &impl Serialize) -> Result<String> {
    ensure!(text.len() <= SIZE_LIMIT, "the template is larger than {} KiB", SIZE_LIMIT >> 10);
    ensure!(text.matches('{').count() <= BRACE_LIMIT, "the template has more than {BRACE_LIMIT} opening braces");
    ensure!(
        text.matches(['(', '[']).count() <= BRACKET_LIMIT,
        "the template has more than {BRACKET_LIMIT} opening brackets and parentheses"
    );
    let mut template = Template::compile(text)?;
    let step = Template::compile(&format!("{{{{{STEP_HELPER}}}}}"))?;
    check_and_count_steps(&mut template, &step.elements, 0)?;
    engine.register_helper(STEP_HELPER, Box::new(StepCounter::default()));
    engine.register_template("template", template);
    let mut page = LimitedPage(Vec::new());
    engine.render_to_write("template", values, &mut page)?;
    Ok(String::from_utf8(page.0)?)
}

/// Refuses partials, and ends each block with `step`, so that even a loop that prints nothing is counted.
fn check_and_count_steps(template: &mut Template, step: &[TemplateElement], depth: usize) -> Result<()> {
    ensure!(depth <= DEPTH_LIMIT, "the template's blocks are nested deeper than {DEPTH_LIMIT} levels");
    for (index, element) in template.elements.iter_mut().enumerate() {
        match element {
            TemplateElement::HelperBlock(block) => {
                for body in [&mut block.template, &mut block.inverse].into_iter().flatten() {
                    check_and_count_steps(body, step, depth + 1)?;
                }
            }
            TemplateElement::RawString(_)
            | TemplateElement::Comment(_)
            | TemplateElement::Expression(_)
            | TemplateElement::HtmlExpression(_) => {}
            _ => {
                let line = template.mapping.get(index).map_or(1, |position| position.0);
                bail!("line {line} of the template has a partial, which could call itself; write its text in place")
            }
        }
    }
    template.elements.extend_from_slice(step);
    Ok(())
}

#[derive(Default)]
struct StepCounter(AtomicUsize);

impl HelperDef for StepCounter {
    fn call<'reg: 'rc, 'rc>(
        &self,
        _: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
        _: &mut dyn Output,
    ) -> HelperResult {
        if self.0.fetch_add(1, Ordering::Relaxed) >= STEP_LIMIT {
            let cause = format!("its blocks run more than {STEP_LIMIT} times; nest fewer loops");
            return Err(RenderErrorReason::Other(cause).into());
        }
        Ok(())
    }
}

struct LimitedPage(Vec<u8>);

impl Write for LimitedPage {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > OUTPUT_LIMIT {
            return Err(std::io::Error::other(format!("it prints more than {} MiB", OUTPUT_LIMIT >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counting_steps_does_not_change_the_page() {
        let values = json!({"rows": [["a", "b"], []], "title": "t"});
        let text = "# {{title}}\n{{#each rows}}\n  {{#if this}}\n  |{{#each this}} {{this}} |{{/each}}\n  \
                    {{else if ../title}}\n  none\n  {{/if}}\n{{/each}}\nend\n";
        let plain = Handlebars::new().render_template(text, &values).unwrap();
        assert_eq!(render(Handlebars::new(), text, &values).unwrap(), plain);
    }

    #[test]
    fn loops_and_nesting_are_limited() {
        let values = json!({"rows": vec![0; 1000]});
        let loops = |count: usize, body: &str| "{{#each @root.rows}}".repeat(count) + body + &"{{/each}}".repeat(count);
        for (text, refusal) in [
            (loops(5, ""), "run more than"),
            (loops(2, &"x".repeat(60_000)), "prints more than"),
            (loops(21, ""), "nested deeper"),
            (loops(2000, ""), "opening braces"),
            (format!("{{{{not {}1{}}}}}", "(not ".repeat(300), ")".repeat(300)), "opening brackets"),
        ] {
            let error = render(Handlebars::new(), &text, &values).unwrap_err();
            assert!(format!("{error:#}").contains(refusal), "{error:#}");
        }
    }
}
