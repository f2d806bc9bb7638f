// An interactive flame graph in one file, with the root on top, where a page opens.
// Each frame is an <svg> of its own, which clips its
// label, so the picture is right at any width and without the script too.
#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "formats/path_profile.h"
#include "trace/json_fields.h"

enum {
	ROW_HEIGHT = 18,
	TOP_MARGIN = 56,
	BOTTOM_MARGIN = 8,
	MOST_LABEL_BYTES = 400,
};

static const char style[] =
	"<style>\n"
	":root{font:12px system-ui,sans-serif;background:#fff;--ink:#222;--paper:#fff}\n"
	"@media(prefers-color-scheme:dark){:root{background:#17191c;--ink:#ddd;--paper:#17191c}}\n"
	"text{fill:var(--ink)}#title{font-size:16px;font-weight:600}\n"
	"#frames text{fill:#1a1a1a;pointer-events:none}#frames svg,.link{cursor:pointer}\n"
	"#frames rect{width:100%;height:17px;stroke:var(--paper);stroke-width:.5px}\n"
	"#frames svg:hover rect{filter:brightness(1.12)}.link{text-decoration:underline}\n"
	"#frames .found rect{fill:#7fb3ff}.above{opacity:.55}.hidden{display:none}\n"
	"</style>\n";

static const char script[] =
	"<script><![CDATA[\n"
	"const byId = id => document.getElementById(id);\n"
	"const frames = [...byId('frames').children].map(node => ({\n"
	"  node, from: +node.dataset.from, ns: +node.dataset.ns, y: +node.getAttribute('y'),\n"
	"  name: node.lastChild.textContent}));\n"
	"const frameOf = event => frames.find(frame => frame.node === event.target.parentNode);\n"
	"function zoom(focus) {\n"
	"  for (const {node, from, ns, y} of frames) {\n"
	"    const above = y < focus.y;\n"
	"    const apart = from >= focus.from + focus.ns || from + ns <= focus.from;\n"
	"    node.classList.toggle('hidden', apart);\n"
	"    node.classList.toggle('above', above);\n"
	"    if (apart) continue;\n"
	"    node.setAttribute('x', (above ? 0 : 100 * (from - focus.from) / focus.ns) + '%');\n"
	"    node.setAttribute('width', (above ? 100 : 100 * ns / focus.ns) + '%');\n"
	"  }\n"
	"}\n"
	"function search(text) {\n"
	"  let sum = 0, end = 0;\n"
	"  for (const {node, from, ns, name} of frames) {\n"
	"    const found = text !== '' && name.toLowerCase().includes(text.toLowerCase());\n"
	"    node.classList.toggle('found', found);\n"
	"    if (found && from >= end) { sum += ns; end = from + ns; }\n"
	"  }\n"
	"  byId('matched').textContent =\n"
	"    text && `${text}: ${(100 * sum / frames[0].ns).toFixed(1)}%`;\n"
	"}\n"
	"const ask = () => search(prompt('Find functions whose name contains') ?? '');\n"
	"const reset = () => { zoom(frames[0]); search(''); };\n"
	"byId('frames').onclick = event => zoom(frameOf(event) ?? frames[0]);\n"
	"byId('frames').onmouseover = event => {\n"
	"  byId('detail').textContent = frameOf(event)?.node.firstChild.textContent ?? '';\n"
	"};\n"
	"byId('search').onclick = ask;\n"
	"byId('reset').onclick = reset;\n"
	"onkeydown = event => {\n"
	"  if (event.key === 'Escape') reset();\n"
	"  if (event.key === '/' || (event.key === 'f' && (event.ctrlKey || event.metaKey))) {\n"
	"    event.preventDefault();\n"
	"    ask();\n"
	"  }\n"
	"};\n"
	"]]></script>\n";

static void append_text(GString *out, const char *text)
{
	g_autofree char *start = g_strndup(text, MIN(strlen(text), MOST_LABEL_BYTES));
	g_autofree char *printable = text_printable(start);
	g_autofree char *markup = g_markup_escape_text(printable, -1);
	g_autoptr(GString) escaped = g_string_new(markup);
	// Valid UTF-8 that XML forbids.
	g_string_replace(escaped, "\xef\xbf\xbe", "\\ufffe", 0);
	g_string_replace(escaped, "\xef\xbf\xbf", "\\uffff", 0);
	g_string_append(out, escaped->str);
}

static void append_head(GString *out, const struct path_profile *profile, unsigned height)
{
	g_string_append_printf(
		out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%u\">\n%s"
		"<text id=\"title\" x=\"1%%\" y=\"24\">",
		height, style);
	const json_t *command = json_object_get(trace_notes(profile->trace), "command");
	const char *title =
		json_string_value(json_is_array(command) ? json_array_get(command, 0) : command);
	append_text(out, title ? title : "Flame graph");
	g_string_append_printf(
		out,
		"</text>\n"
		"<text id=\"detail\" x=\"1%%\" y=\"43\">Width is time, %s in all. Click a frame to zoom in.</text>\n"
		"<text x=\"99%%\" y=\"24\" text-anchor=\"end\"><tspan id=\"search\" class=\"link\">Search (/)</tspan>"
		"<tspan id=\"reset\" class=\"link\" dx=\"16\">Reset (Esc)</tspan></text>\n"
		"<text id=\"matched\" x=\"99%%\" y=\"43\" text-anchor=\"end\"/>\n"
		"<svg id=\"frames\" x=\"1%%\" width=\"98%%\">\n",
		duration_text(call_tree_nodes(profile->tree)->total_ns).text);
}

// A module's functions share a hue, from red to yellow.
static void append_frame(GString *out, const struct path_profile *profile, uint32_t id,
			 uint64_t from_ns, unsigned y)
{
	static const struct trace_function all = { .name = "all", .module = "" };
	const struct call_node *nodes = call_tree_nodes(profile->tree), *node = &nodes[id];
	const struct trace_function *function =
		id == ROOT_NODE ? &all : trace_function(profile->trace, node->function);
	double percent = 100.0 / (double)MAX(nodes->total_ns, 1);
	g_string_append_printf(out,
			       "<svg x=\"%.4f%%\" width=\"%.4f%%\" y=\"%u\" height=\"%d\" "
			       "data-from=\"%" PRIu64 "\" data-ns=\"%" PRIu64 "\"><title>",
			       (double)from_ns * percent, (double)node->total_ns * percent, y,
			       ROW_HEIGHT, from_ns, node->total_ns);
	append_text(out, function->name);
	g_string_append_printf(out, ": %s, %.2f%%", duration_text(node->total_ns).text,
			       (double)node->total_ns * percent);
	if (node->calls)
		g_string_append_printf(out, ", %s call%s", count_text(node->calls).text,
				       node->calls == 1 ? "" : "s");
	if (*function->module)
		append_text(g_string_append(out, ", in "), function->module);
	unsigned shade = g_str_hash(function->name);
	g_string_append_printf(
		out,
		"</title><rect width=\"100%%\" height=\"%d\" fill=\"hsl(%u,85%%,%u%%)\"/>"
		"<text x=\"3\" y=\"13\">",
		ROW_HEIGHT - 1, 8 + g_str_hash(function->module) % 5 * 9 + shade % 9,
		62 + shade / 9 % 12);
	append_text(out, function->name);
	g_string_append(out, "</text></svg>\n");
}

static bool write_svg(const struct path_profile *profile, struct outfile *file, GError **error)
{
	const struct call_tree *tree = profile->tree;
	const struct call_node *nodes = call_tree_nodes(tree);
	uint64_t least_ns = call_tree_least_drawn_ns(tree);
	uint32_t most_depth = 0;
	for (uint32_t id = 0; id < call_tree_size(tree); id++) {
		if (nodes[id].total_ns >= least_ns)
			most_depth = MAX(most_depth, nodes[id].depth);
	}
	g_autoptr(GString) out = g_string_new(NULL);
	append_head(out, profile, TOP_MARGIN + (most_depth + 1) * ROW_HEIGHT + BOTTOM_MARGIN);
	uint64_t next_ns[PATH_PROFILE_MOST_DEPTH + 2] = { 0 }; // Where each row goes on.
	for (uint32_t id = ROOT_NODE; id != NO_NODE;) {
		const struct call_node *node = &nodes[id];
		bool drawn = node->total_ns >= least_ns || id == ROOT_NODE;
		if (drawn) {
			uint64_t from_ns = next_ns[node->depth + 1] = next_ns[node->depth];
			next_ns[node->depth] += node->total_ns;
			append_frame(out, profile, id, from_ns,
				     TOP_MARGIN + node->depth * ROW_HEIGHT);
		}
		id = call_tree_next(tree, id, !drawn);
	}
	g_string_append_printf(out, "</svg>\n%s</svg>\n", script);
	return outfile_write(file, out->str, out->len, error);
}

static struct writer *svg_create(struct trace *trace, struct outfile *file)
{
	return path_profile_writer_new(trace, file, write_svg);
}

const struct writer_type svg_writer = {
	.name = "svg",
	.suffixes = { ".svg" },
	.create = svg_create,
};
