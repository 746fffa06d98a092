// CSV files as people save them, and as they follow an earlier one.

#include "test/apps/data/data_reader.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

TEST_CASE_METHOD(Reader, "a CSV file reads the same however it was saved") {
  for (const char* text : {
           "0.5,1,2\n-2,3,0\n4.25,5,1",
           "\uFEFFa,b,c\r\n0.5,1,2\r\n\r\n-2,3,0\r\n4.25,5,1\r\n,,\r\n",
           "a;b;c\n0,5;1;2\n-2;3;0\n4,25;5;1\n",
           "\"0,5\",1,2\n-2,3,0\n\"4,25\",5,1\n",
           "2\t0.5\t1\n0\t-2\t3\n1\t4.25\t+5\n",
           "0.5, 1, 2,\r-2, 3, 0,\r4.25, 5, 1,\r",
           ",0,1,2\n0,0.5,1,2\n1,-2,3,0\n2,4.25,5,1\n",
           "0,1,2\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "Id,a,b,c\n7,0.5,1,2\n8,-2,3,0\n9,4.25,5,1\n",
           "a,Class,b\n0.5,2,1\n-2,0,3\n4.25,1,5\n",
           "note,x1,label,x2\n,0.5,2,1\nodd,-2,0,3\n,4.25,1,5\n",
           "0.5,1,virginica\n-2,3,setosa\n4.25,5,versicolor\n",
           "# made today\n# a y b\n5.0e-01 2.0e+00 1\n-2 0 3\n  4.25   1 5\n",
           "# y,a,b\n# made today\n\n2,0.5,1\n0,-2,3\n1,4.25,5\n",
           ",a,b,c\n0,0.5,1,2\n1,-2,3,0\n2,4.25,5,1\nMean of all:,1,3,1\n",
           "Sensor log\na,b,c\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "\n,,\nSensor log,,\n,,\na,b,c\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "Log of 5\" disks, March\nRate;100\n\na;b;c\n0,5;1;2\n-2;3;0\n4,25;5;1\n",
           "Log; March\n0.5, 1, 2\n-2, 3, 0\n4.25, 5, 1\n",
           "The sensor log\na b c\n0.5 1 2\n-2 3 0\n4.25 5 1\n",
           "# Source: lab, second floor, north\na,b,c\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "Sizes,,Kind\na,b,c\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "\"a\" \"b\" \"c\"\n\"1\" 0.5 1 \"z\"\n\"2\" -2 3 \"x\"\n\"3\" 4.25 5 \"y\"\n",
           "label\ta\tb\n17\t2\t0.5\t1\n4\t0\t-2\t3\n9\t1\t4.25\t5\n",
           "\"a\",\"b\",\"c\"\n\"Mazda RX4\",0.5,1,2\n\"Fiat 128\",-2,3,0\n\"Volvo\",4.25,5,1\n",
           "\"1\" 0,5 1 2\n\"2\" -2 3 0\n\"3\" 4,25 5 1\n",
           "sample,a,b,c\n1,0.5,1,2\n2,-2,3,0\n0,4.25,5,1\n",
           "patient_id,a,b,c\n70,0.5,1,2\n8,-2,3,0\n19,4.25,5,1\n",
           "date,a,b,c\n2024-01-31,0.5,1,2\n2024-02-01,-2,3,0\n2024-02-02,4.25,5,1\n",
           "name,a,b,c\nAl,0.5,1,2\nBo,-2,3,0\nCy,4.25,5,1\nTotal,2.75,9,3\n",
           "a,b,label,remarks\n0.5,1,2,fine\n-2,3,0,fine\n4.25,5,1,odd\n",
           "a,b,kind,remarks\n0.5,1,z,fine\n-2,3,x,fine\n4.25,5,y,fine\n",
           "label,class_size,b\n2,0.5,1\n0,-2,3\n1,4.25,5\n",
           "x,y,kind\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "a;b;c\n0.500;1.000;2\n-2.000;3.000;0\n4.250;5.000;1\n",
       }) {
    CAPTURE(text);
    CHECK(read_bytes(text) == wanted);
  }
  write_file("x.csv", "0.5,1\n-2,3\n4.25,5\n");
  write_file("y.csv", "digit\n2\n0\n1\n");
  CHECK(read({"x.csv", "y.csv"}) == wanted);
  CHECK(read({"y.csv", "x.csv"}) == wanted);
  write_file("ax.csv", ",a,b\n0,0.5,1\n1,-2,3\n2,4.25,5\n");
  write_file("ay.csv", ",digit\n2,1\n1,0\n0,2\n");
  sources.preparation = std::make_shared<data::Preparation>();
  CHECK_THROWS_WITH(read({"ax.csv", "ay.csv"}), Contains("its index differs"));
  sources.preparation = std::make_shared<data::Preparation>();
  write_file("more.csv", "7,8\n");
  CHECK_THROWS_WITH(read({"x.csv", "y.csv", "more.csv"}), Contains("more.csv: no input is left for it"));
}

TEST_CASE_METHOD(Reader, "a CSV file that is ambiguous or broken names the cause") {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"0,5,1,2\n4,25,5,1\n", "decimal commas"},
           {"1,0.5,2\n0,7,1\n", "both column 1 and column 3 could be the labels"},
           {"1.5;1;2\n1,5;1;0\n", "line 2, column 1: '1,5' has another decimal mark"},
           {"a;b;c\n1;1;2\n1.234,5;1;0\n", "separators between thousands"},
           {"a,b,c\n0.5,1,2\n\n0.5,,1\n", "line 4, column 2 ('b'): the value is missing"},
           {"0.5,1,2\n0.5,NaN,1\n", "line 2, column 2: the value is missing"},
           {"0.5,1,2\n0.5,1\n", "line 2, column 3: the row ends before it"},
           {"0.5,1,2\n0.5,1,2,3\n", "line 2: it has 4 fields"},
           {"0.5,1,2\n0.5,x,1\n", "'x' is not a number"},
           {"0.5,1,cat\n0.5,1,dog\n", "2 different words for 3 classes"},
           {"0.5,1,2.5\n", "does not fit i32"},
           {"0.5,1,2\n#N/A,1,0\n", "line 2, column 1: the value is missing"},
           {"0,1,2\n3,4,1\n", "--header yes"},
           {"\"1,234\",1,2\n7,1,0\n", "or separate thousands"},
           {"a;b;c\n950;1;2\n5.100;1;0\n", "line 3, column 1 ('a'): the point in '5.100' may be a decimal one"},
           {"7\t5.100\t2\n8\t6.250\t0\n", "the point in '5.100'"},
           {"950,1,2\n5.100,1,0\n", "the point in '5.100'"},
           {"class,a,target\n2,0.5,1\n0,7,2\n", "both column 1 ('class') and column 3 ('target')"},
           {"a,b,c\n0.5,x,1\n7,y,0\n8,z,1\n", "both column 2 ('b') and column 3 ('c')"},
           {"a,b,c\nkg,m,-\n0.5,1,2\n", "both line 1 and line 2 could be the header"},
           {"a,b,c\n\nkg,m,-\n0.5,1,2\n", "both line 1 and line 3 could be the header"},
           {"a b c\nkg m m\n0.5 1 2\n", "both line 1 and line 2 could be the header"},
           {"400,500,600,700\n0.5,1,2,1\n", "line 1 may be values"},
           {"0.5,1\n0.5,1,2\n7,1,0\n", "line 2: it has 3 fields"},
           {"a,b,c\n0,5,1,2\n0,7,1,0\n", "line 2: it has 4 fields"},
           {"about 5,0.5,2\n7,1,0\n", "line 1 may be values"},
           {"a,b,c\n", "no rows"}}) {
    CAPTURE(text);
    CHECK_THROWS_WITH(read_bytes(text), Contains("data: ") && Contains(cause));
  }
  sources.target_columns = {"1"};
  CHECK(read_bytes("1,0.5,2\n0,7,1\n") == std::vector<Values>{{0.5, 2, 7, 1}, {1, 0}});
  needs.pop_back();
  CHECK(read_bytes(read_file("data")) == std::vector<Values>{{0.5, 2, 7, 1}});
}

TEST_CASE_METHOD(Reader, "a number such as 5.100 is read as the flag or the file says") {
  CHECK(read_bytes("5.500,1.250,2\n3.000,7.125,0\n")[0] == Values{5.5, 1.25, 3, 7.125});
  sources.skipped_columns = {"month"};
  CHECK_THROWS_WITH(read_bytes("month;a;b;c\n01.2024;5.100;950;2\n"), Contains("the point in '5.100'"));
  CHECK_THROWS_WITH(read_bytes("moth,a,b\n1,0.5,2\n"), Contains("--skip-column: no column is 'month'"));
  sources.skipped_columns.clear();
  sources.decimal_mark = ',';
  CHECK(read_bytes("a;b;c\n5.100;1.234,5;2\n950;-1\u00A0000;0\n")[0] == Values{5100, 1234.5, 950, -1000});
  CHECK_THROWS_WITH(read_bytes("1;0.5;2\n"), Contains("'0.5' is not a number with a decimal comma"));
  sources.decimal_mark = '.';
  CHECK(read_bytes("5.250;1,234;2\n")[0] == Values{5.25, 1234});
}

TEST_CASE_METHOD(Reader, "yes and no are 1 and 0, in any column") {
  const std::vector<Values> answers = {{0.5, 1, 7, 0, 8, 1}, {0, 1, 1}};
  for (const char* text : {"a,b,c\n0.5,yes,no\n7,No,Yes\n8,YES,yes\n", "0.5,Y,F\n7,N,T\n8,Y,T\n",
                           "a,y,b\n0.5,no,yes\n7,yes,no\n8,yes,yes\n"}) {
    CAPTURE(text);
    needs[1] = {"label", i32, {}, true, true, 2};
    CHECK(read_bytes(text) == answers);
    needs[1] = {"label", f32, {1}, true, true};
    CHECK(read_bytes(text) == answers);
  }
  needs[1] = {"label", i32, {}, true, true, 3};
  CHECK(read_bytes("y,n,a\nn,n,b\ny,y,c\n") == std::vector<Values>{{1, 0, 0, 0, 1, 1}, {0, 1, 2}});
  CHECK(read_bytes("0.5,1,yes\n-2,3,maybe\n4.25,5,no\n") == wanted);
  CHECK(read_later("7,7,yes\n8,8,no\n")[1] == Values{2, 1});
}

TEST_CASE_METHOD(Reader, "a float target is not guessed where another column may be meant") {
  needs[1] = {"y", f32, {1}, true, true};
  for (const char* text : {"x,y,z\n0.5,1.5,2\n", "output_volts,a,b\n0.5,1.5,2\n", "1,0.5,2.5\n0,7,1.5\n"})
    CHECK_THROWS_WITH(read_bytes(text), Contains("could be the target; choose with --target-column"));
  CHECK(read_bytes("area,rooms,price\n0.5,1.5,2\n")[1] == Values{2});
  CHECK(read_bytes("target_price,a,b\n0.5,1.5,2\n")[1] == Values{0.5});
}

TEST_CASE_METHOD(Reader, "a later table follows the first one's headings and classes") {
  CHECK(read_bytes("a,b c,kind\n0.5,1,z\n-2,3,x\n4.25,5,w\n") == std::vector<Values>{features, {2, 1, 0}});
  CHECK(read_later("B.c,kind,spare,A\n1,z,9,0.5\n3,x,9,-2\n") == std::vector<Values>{{0.5, 1, -2, 3}, {2, 1}});
  CHECK(read_later("0.5,1,x\n") == std::vector<Values>{{0.5, 1}, {1}});
  CHECK(read_later("label,b c,a\nx,1,0.5\n") == std::vector<Values>{{0.5, 1}, {1}});
  CHECK_THROWS_WITH(read_later("a,a,b c,kind\n9,1,1,x\n"), Contains("more than one column is 'a'"));
  CHECK_THROWS_WITH(read_later("a,c,kind\n1,1,x\n"), Contains("lacks the column 'b c'"));
  CHECK_THROWS_WITH(read_later("a,b c,weight\n1,1,2\n"), Contains("lacks the column 'kind'"));
  CHECK_THROWS_WITH(read_later("a,b c,kind\n1,1,Z\n"), Contains("'Z' in column 3 ('kind') is no class of data"));
}

TEST_CASE_METHOD(Reader, "a later table without a header follows the first one's places") {
  sources.skipped_columns = {"2"};
  CHECK(read_bytes("2,9,0.5,1\n0,9,-2,3\n1,9,4.25,5\n") == wanted);
  sources.skipped_columns.clear();
  CHECK(read_later("1,9,0.5,0\n1,9,7,2\n") == std::vector<Values>{{0.5, 0, 7, 2}, {1, 1}});
  needs.pop_back();
  for (const char* text : {"1,9,0.5,7\n", "9,0.5,7\n", "0.5,7\n"}) CHECK(read_later(text)[0] == Values{0.5, 7});
}

TEST_CASE_METHOD(Reader, "a header of numbers is known again") {
  sources.has_header = true;
  CHECK(read_bytes("400,410,420\n0.5,1,2\n-2,3,0\n4.25,5,1\n") == wanted);
  sources.has_header.reset();
  needs.pop_back();
  CHECK(read_later("410,400\n1,0.5\n")[0] == Values{0.5, 1});
}
