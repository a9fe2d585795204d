// One row at the desk: which cell is chosen, what is being typed, and what the source shows.

import { byId, speak, STATUSES, tell } from "./dom.js";
import { Editor } from "./editor.js";
import { Form, linesOf } from "./form.js";
import { Picker } from "./picker.js";
import { Source } from "./source.js";

export class RowView {
  #lines = [];
  #key;
  #draft;
  #question;
  row = null;
  editor = null;
  picker = null;
  /** While another row is on its way, nothing can be typed into this one. */
  isLeaving = false;

  /** `decide` stores an action and gives the reply. It calls its second argument if that is refused. */
  constructor(decide, approve) {
    Object.assign(this, { decide, approve });
    this.source = new Source(
      (column, spans) => {
        this.#store(this.cell, { selection: { column, spans } });
        this.focus(); // Or an arrow key would do nothing until the value is stored.
      },
      (span) => this.#point(span),
    );
    this.form = new Form(byId("form"), {
      choose: (cell) => this.#choose(cell),
      edit: (cell) => this.edit(cell),
      take: (cell, { exact }) => this.#store(cell, { exact }),
      remove: (cell) => this.remove(cell),
      show: (cell, span) => {
        this.#go(cell);
        this.#mark([span]);
      },
    });
  }

  get cell() {
    return this.#lines.flat().find((each) => each.key === this.#key);
  }

  get isAsking() {
    return Boolean(this.#question?.readings?.length);
  }

  get rivals() {
    return this.isAsking ? this.#question.readings : this.cell.rivals;
  }

  show(row) {
    const isNew = row.id !== this.row?.id;
    const place = this.#place();
    if (isNew) this.#draft = this.#question = this.editor = this.picker = null;
    this.row = row;
    this.#lines = linesOf(row, this.#draft);
    if (isNew) this.#key = this.#leastSure().key;
    else if (!this.cell) this.#key = this.#at(...place).key;
    byId("title").textContent = row.title;
    byId("status").textContent = STATUSES[row.status];
    byId("status").className = `pill ${row.status}`;
    byId("unapprove").hidden = row.status !== "approved";
    byId("download").hidden = !row.is_file;
    byId("download").href = `rows/${row.id}/file`;
    this.source.show(row);
    if (isNew) byId("form").scrollTo(0, 0);
    this.#draw();
  }

  focus() {
    if (this.editor) this.editor.focus();
    else this.form.focus(this.cell);
  }

  move(down, right) {
    const [line, column] = this.#place();
    this.#go(this.#at(line + down, column + right));
  }

  /** Go on to the next cell that passes a test, or back, and round at the end. */
  step(by, test = () => true) {
    const cells = this.#lines.flat();
    const at = cells.indexOf(this.cell);
    const others = [...cells.slice(at + 1), ...cells.slice(0, at)];
    this.#go((by > 0 ? others : others.reverse()).find(test) ?? this.cell);
  }

  edit(cell = this.cell, text = null) {
    if (cell.isList) return this.add(cell);
    if (this.isLeaving && text == null) return;
    this.finishEditing();
    this.#key = cell.key;
    this.editor = new Editor(cell, text, (value, event) => this.#endEditing(value, event));
    this.#draw();
  }

  finishEditing() {
    if (this.editor) this.#endEditing(this.editor.value, null);
  }

  clear() {
    if (!this.cell.isList && this.cell.item !== "draft") this.#store(this.cell, { exact: "null" });
  }

  takeRival(number) {
    const rival = this.rivals[number - 1];
    if (rival) this.#store(this.cell, { exact: rival.exact });
  }

  add(cell = this.cell) {
    if (this.isLeaving) return;
    const field = cell.field.items ? cell.field : this.row.fields.find((each) => each.items);
    if (!field) return tell("This row has no list to add an item to.");
    this.#draft = { path: field.path, after: cell.item === "draft" ? this.#draft.after : cell.item };
    this.#lines = linesOf(this.row, this.#draft);
    this.edit(this.#lines.flat().find((each) => each.item === "draft"));
  }

  remove(cell = this.cell) {
    if (cell.item === "draft") return this.dropDraft();
    if (!cell.item) return tell("Choose an item of a list to delete it.");
    const stored = this.decide({ kind: "delete", path: cell.slot.path, item: cell.item });
    stored.then((reply) => reply && tell("The item is deleted. Undo brings it back."));
  }

  dropDraft() {
    this.#draft = this.#question = null;
    this.show(this.row);
  }

  pick() {
    this.picker = new Picker(this.source, this.cell.spans[0] ?? this.cell.field.cell.lines[0]?.span);
    if (!this.picker.span) return this.endPicking(false);
    tell("Move with the arrows, hold Shift to take more words, and press Enter to fill the field.");
    this.#mark();
  }

  movePicker(key, isExtending) {
    this.picker.move(key, isExtending);
    this.#mark();
  }

  endPicking(isTaken) {
    const { span } = this.picker;
    this.picker = null;
    tell("");
    this.#mark();
    if (isTaken) this.#store(this.cell, { selection: { column: span[0], spans: [span.slice(1)] } });
  }

  toggleText() {
    this.source.toggleText();
    this.#mark();
  }

  #draw(takesFocus = true) {
    const { scrollTop } = byId("form");
    this.form.draw(this.row, this.#lines, this.editor);
    this.form.choose(this.cell, this.#question);
    byId("form").scrollTop = scrollTop;
    this.#mark();
    if (takesFocus) this.focus();
  }

  #choose(cell) {
    if (cell.key === this.#key) return;
    this.#key = cell.key;
    this.#question = this.picker = null;
    this.form.choose(this.cell);
    this.#mark();
  }

  #go(cell) {
    this.#choose(cell);
    this.form.focus(cell);
  }

  /** A click on a marked value chooses its field. */
  #point([column, start, end]) {
    const holds = (span) => span[0] === column && span[1] < end && span[2] > start;
    clearTimeout(this.pointing);
    const cell = this.#lines.flat().find((each) => each.spans.some(holds));
    // The click may be the first of two, which fill the field that is chosen now.
    this.pointing = setTimeout(() => (cell ? this.#go(cell) : this.focus()), 400);
  }

  #mark(chosen = this.cell.isList ? this.cell.lines.slice(0, 1).map((each) => each.span) : this.cell.spans) {
    const marks = this.#lines.flat().flatMap((cell) => [
      ...cell.spans.map((span) => ({ span, kind: cell.doubts.length ? "doubtful" : "cited" })),
      ...cell.lines.map(({ span }) => ({ span, kind: "missing" })),
    ]);
    const picked = this.picker?.span ? [{ span: this.picker.span, kind: "picked" }] : [];
    this.source.mark([...marks, ...chosen.map((span) => ({ span, kind: "chosen" })), ...picked]);
    const beside = this.#lines[this.#place()[0]].flatMap((cell) => cell.spans);
    const shown = this.picker?.span ?? chosen[0] ?? beside[0];
    if (shown) this.source.reveal(shown);
  }

  #endEditing(value, event) {
    const cell = this.#lines.flat().find((each) => each.key === this.editor.key);
    this.editor = this.#question = null;
    if (!cell) return this.#draw();
    if (value) this.#store(cell, value);
    if (!value && event?.key === "Escape" && cell.item === "draft") return this.dropDraft();
    this.#draw(Boolean(event));
    if (event?.key === "Enter" && (event.ctrlKey || event.metaKey)) this.approve();
    if (event?.key !== "Tab") return;
    this.step(event.shiftKey ? -1 : 1);
    if (!this.cell.isList) this.edit();
  }

  #store(cell, value) {
    clearTimeout(this.pointing);
    if (cell.isList) return tell("Choose a field to fill, or add an item first.");
    if (this.editor && !this.editor.value) this.editor = null;
    const [draft, { path, inner }] = [this.#draft, cell.slot];
    this.#question = null;
    // The item of a draft is made by its first value, which may still be on its way.
    const action = () => {
      if (cell.item !== "draft") return { kind: "correct", path, inner, item: cell.item, ...value };
      return { kind: draft.id ? "correct" : "add", path, inner, item: draft.id ?? draft.after, ...value };
    };
    const onStored = (reply) => {
      if (cell.item === "draft" && !draft.id) this.#becomeItem(draft, reply.item);
    };
    const onRefused = ({ message, reply: { readings } }) => {
      if (this.editor?.value) return tell(message, true);
      this.editor = null;
      this.#key = cell.key;
      this.#question = { message, readings };
      if (value.text != null && !readings?.length) this.edit(cell, value.text);
      else this.#draw();
    };
    this.decide(action, onRefused, onStored).then((reply) => {
      if (reply) speak(`${cell.name} is stored.`);
    });
  }

  #becomeItem(draft, id) {
    const renamed = (key) => {
      const [path, item, inner] = JSON.parse(key);
      return JSON.stringify([path, item === "draft" ? id : item, inner]);
    };
    draft.id = id;
    if (draft !== this.#draft) return;
    this.#draft = null;
    this.#key = renamed(this.#key);
    if (this.editor) this.editor.key = renamed(this.editor.key);
  }

  #leastSure() {
    const doubtful = this.#lines.flat().filter((cell) => cell.doubts.length);
    return doubtful.sort((one, other) => other.risk - one.risk)[0] ?? this.#lines[0][0];
  }

  #place() {
    const line = this.#lines.findIndex((cells) => cells.some((each) => each.key === this.#key));
    return [line, this.#lines[line]?.findIndex((each) => each.key === this.#key) ?? 0];
  }

  #at(line, column) {
    const within = (cells, at) => cells[Math.max(0, Math.min(cells.length - 1, at))];
    return within(within(this.#lines, line), column);
  }
}
