/* Journals one record. It is built with nothing but what pkg-config says. */
#include <stdio.h>
#include <tapline.h>

int main(void) {
    tapline_journal *journal;
    tapline_writer *writer;
    if (tapline_open("journal", NULL, &journal) ||
        tapline_define_fdt(journal, 1, "staff", "1,AA,3,A\n", NULL) ||
        tapline_writer_open(journal, &writer) || tapline_insert(writer, 1, 7, "ADA", 3) ||
        tapline_et(writer, 0) || tapline_writer_close(writer) || tapline_close(journal)) {
        fprintf(stderr, "%s\n", tapline_last_error());
        return 1;
    }
    return 0;
}
